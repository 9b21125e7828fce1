from .any_env import train_image_vae as train_image_vae
from .image import ImageVAE as ImageVAE
from .series import SeriesVAE as SeriesVAE
from .wrappers import AssemblyFeatures as AssemblyFeatures
from .wrappers import ImageFeatures as ImageFeatures
from .wrappers import SeriesFeatures as SeriesFeatures
