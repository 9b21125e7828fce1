"""VAE encoders, their training, and the observation wrappers that apply them."""

from twincell.encoders.image import ImageVAE
from twincell.encoders.series import SeriesVAE
from twincell.encoders.training import train_image_vae
from twincell.encoders.wrappers import AssemblyFeatures, ImageFeatures, SeriesFeatures

__all__ = ["AssemblyFeatures", "ImageFeatures", "ImageVAE", "SeriesFeatures", "SeriesVAE", "train_image_vae"]
