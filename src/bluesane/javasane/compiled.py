"""A user's CompiledTask as a domain. It has a separate module so that other domains need not import CompiledTask."""

from dataclasses import dataclass

import numpy as np

from bluesane._util.limits import check_array_size
from bluesane.javasane._net import Evaluator, PluginEvaluator
from bluesane.javasane.domains import NativeDomain
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.policy import Policy
from bluesane.tasks.compiled.task import CompiledTask


@dataclass(frozen=True, kw_only=True)
class CompiledDomain(NativeDomain):
    """An evaluation is one episode of a user's compiled simulator."""

    task: CompiledTask

    def make_evaluator(self, seed: int) -> Evaluator:
        check_array_size(self.episodes, "the seeds of NUM_ATTEMPTS")
        seeds = np.array(self.task.make_episode_seeds(seed, self.episodes), np.uint64)
        return PluginEvaluator(self.task, Form(self.n_inputs, self.n_outputs, "logistic"), seeds)

    def policy(self, network: Networks) -> Policy:
        return self.task.policy(network)
