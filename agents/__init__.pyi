from .collection import collect as collect
from .connector.end_to_end import AssemblyExtractor as AssemblyExtractor
from .fruit.extractor import FruitExtractor as FruitExtractor
from .parallel import on_ray as on_ray
from .policy import Policy as Policy
from .tasks import load_policy as load_policy
from .tools.extractor import ToolExtractor as ToolExtractor
from .training import train as train
