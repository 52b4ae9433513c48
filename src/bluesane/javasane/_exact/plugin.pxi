# A user's compiled simulator as a domain.

from libc.math cimport isfinite
from libc.stdint cimport uint64_t

from bluesane.plugin cimport ENDED, RUNNING, reset_function, step_function


@cython.final
cdef class PluginEvaluator(Evaluator):
    """An evaluation is the sum of one episode's rewards. Each attempt has its own seed."""

    cdef object task  # keeps the code alive
    cdef reset_function reset_episode
    cdef step_function step_episode
    cdef const uint64_t[::1] seeds
    cdef const double[:, ::1] input_map, output_map
    cdef double[::1] state, observation, action
    cdef int64_t max_steps

    def __cinit__(self, task, form, const uint64_t[::1] seeds not None):
        """`task` is a CompiledTask."""
        self.task = task
        self.seeds = seeds
        self.max_steps = task.max_steps
        self.reset_episode = <reset_function><size_t>task.reset_address
        self.step_episode = <step_function><size_t>task.step_address
        self.input_map, self.output_map = task.policy_maps(form)[:2]
        self.n_inputs, self.n_outputs = self.input_map.shape[1], self.output_map.shape[1]
        self.state = np.empty(task.state_size + 1)
        self.observation, self.action = np.empty(self.n_inputs), np.empty(self.n_outputs)

    cdef double evaluate(self, Net net, Py_ssize_t attempt) except? -1:
        cdef double reward, total = 0
        cdef int status
        cdef int64_t step
        cdef Py_ssize_t i
        self.state[:] = 0
        self.observation[:] = 0
        if self.reset_episode(&self.state[0], &self.observation[0], self.seeds[attempt % len(self.seeds)]) != RUNNING:
            raise BluesaneError("the compiled simulator's reset did not return 1")
        for step in range(self.max_steps):
            for i in range(self.n_inputs):
                if not isfinite(self.observation[i]):
                    raise BluesaneError("the compiled simulator returned an observation that was NaN or infinite")
                net.signals[i] = <float>(self.observation[i] * self.input_map[0, i] + self.input_map[1, i])
                self.observation[i] = 0
            net.run()
            self.count_step()
            for i in range(self.n_outputs):
                self.action[i] = net.sigouts[i] * self.output_map[0, i] + self.output_map[1, i]
            reward = 0
            status = self.step_episode(&self.state[0], &self.action[0], &self.observation[0], &reward)
            total += reward
            if status == ENDED:
                break
            if status != RUNNING:
                raise BluesaneError("the compiled simulator's step returned neither 1 nor 2")
        return total
