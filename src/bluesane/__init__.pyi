# The public names. The package reads this file to find each one.

from ._version import __version__ as __version__
from .algorithms.base import (
    Algorithm as Algorithm,
    Nominee as Nominee,
    Population as Population,
    Resizable as Resizable,
    Restructurable as Restructurable,
)
from .algorithms.cma.population import CMA as CMA
from .algorithms.cosyne import CoSyNE as CoSyNE
from .algorithms.eant import EANT as EANT
from .algorithms.es_sane.population import ESSANE as ESSANE
from .algorithms.esp import ESP as ESP
from .algorithms.eusane import EuSANE as EuSANE
from .algorithms.flat import (
    FlatPopulation as FlatPopulation,
    Rearrangement as Rearrangement,
    ResizableFlatPopulation as ResizableFlatPopulation,
)
from .algorithms.hierarchical import HierarchicalSANE as HierarchicalSANE
from .algorithms.incremental import IncrementalAdaptation as IncrementalAdaptation
from .algorithms.neat.population import NEAT as NEAT
from .algorithms.sane import SANE as SANE
from .api import evolve as evolve, resume as resume
from .blueprints.base import Blueprint as Blueprint, Regulator as Regulator, Trial as Trial
from .blueprints.difficulty import DifficultyBlueprint as DifficultyBlueprint
from .blueprints.episodes import EpisodeBlueprint as EpisodeBlueprint
from .blueprints.growth import GrowthBlueprint as GrowthBlueprint, RedundancyBlueprint as RedundancyBlueprint
from .blueprints.size import RandomSizeBlueprint as RandomSizeBlueprint, SizeBlueprint as SizeBlueprint
from .blueprints.structure import StructureBlueprint as StructureBlueprint
from .blueprints.survival import SurvivalBlueprint as SurvivalBlueprint
from .errors import BluesaneError as BluesaneError
from .evaluation.evaluator import Meter as Meter
from .evolution.plan import Plan as Plan
from .evolution.result import History as History, Result as Result
from .evolution.run import Run as Run
from .networks.batch import Networks as Networks
from .networks.form import Form as Form, Places as Places
from .networks.policy import Policy as Policy, load_policy as load_policy
from .networks.scaling import Maps as Maps
from .plots.trajectory import plot_trajectory as plot_trajectory
from .plotting import plot_results as plot_results
from .registry.components import get_task as get_task
from .registry.presets import make_plan as make_plan
from .replications.execution import replicate_paper as replicate_paper
from .replications.report import ReplicationReport as ReplicationReport
from .replications.saved import load_replication as load_replication
from .settings.fields import setting as setting
from .settings.toml import read_config as read_config
from .storage.run_store import SavedRun as SavedRun, load_run as load_run
from .storage.study_store import load_champion as load_champion
from .studies.compare import (
    compare as compare,
    repeat_study as repeat_study,
    resume_study as resume_study,
)
from .studies.evaluation import evaluate as evaluate
from .studies.evaluation_results import Evaluation as Evaluation, PairedDifference as PairedDifference
from .studies.loading import load_study as load_study
from .studies.recording import record_episode as record_episode
from .studies.study import Study as Study
from .studies.trajectory import Trajectory as Trajectory
from .tasks.base import Task as Task, TaskTraits as TaskTraits
from .tasks.cartpole.task import CartPole as CartPole
from .tasks.cartpole.variants import (
    DampedCartPole as DampedCartPole,
    RandomStartCartPole as RandomStartCartPole,
)
from .tasks.classic.base import ClassicTask as ClassicTask, Step as Step
from .tasks.compiled.task import CompiledTask as CompiledTask
from .tasks.function import FunctionTask as FunctionTask
from .tasks.gym.task import GymTask as GymTask
from .tasks.scores import Scores as Scores, Verdict as Verdict
