"""The fruit task and its policies, as reports introduce them."""

from twincell.benchmarks.report.description import Description
from twincell.benchmarks.report.page import Term

FRUIT = Description(
    "Fruit picking",
    "From an RGB-D image, the policy chooses where a soft four-finger gripper grasps, until no fruit is left. Each "
    "step is one attempt, which succeeds if exactly one fruit reaches the bin.",
    {
        "shipped": Term(
            "Two-stage detector",
            "The trained fruit policy that comes with twincell, after Liu, Hu and Wang. One network finds likely "
            "places, a second gives each an angle and a depth, and a few hand-written rules refine the choice.",
        ),
        "no-rules": Term("Detector without its rules", "The same networks, without the hand-written rules."),
        "stride-18": Term("Detector with coarse anchors", "Looks at places 18 pixels apart, as in the paper."),
        "single-stage": Term("Single-stage detector", "The second network alone, at every place."),
        "mse": Term("Detector with an MSE loss", "Both networks, trained with squared errors throughout."),
        "vgg16": Term("VGG16 detector", "Two frozen ImageNet streams, for colour and height, under trained heads."),
        "few-labels": Term("Detector from few labels", "Trained in this run, on a few labelled images alone."),
        "highest-point": Term("Highest point", "Grasps at the top of the smoothed height map, and learns nothing."),
        "search": Term(
            "Search on the true fruit",
            "Rehearses the detector's grasps, and then others, in the simulator until one works. No robot could; it "
            "shows what the scenes allow.",
        ),
    },
    {"several": "several fruit at once", "no_depth": "pixel without depth"},
    clip_seconds=10,
    clip_speed=4,
)
