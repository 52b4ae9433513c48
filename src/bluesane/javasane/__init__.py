"""JavaSANE 1.2, byte for byte: its settings, files, domains and commands."""

from bluesane.javasane._net import Net
from bluesane.javasane.algorithm import JavaSANE, make_plan
from bluesane.javasane.config import Config
from bluesane.javasane.domains import Domain
from bluesane.javasane.files import read_neurons, write_neurons
from bluesane.javasane.loading import make_domain
from bluesane.javasane.program import create, evaluate, evolve, load_policy, save_policy, search_champion, start

__all__ = [
    "Config",
    "Domain",
    "JavaSANE",
    "Net",
    "create",
    "evaluate",
    "evolve",
    "load_policy",
    "make_domain",
    "make_plan",
    "read_neurons",
    "save_policy",
    "search_champion",
    "start",
    "write_neurons",
]
