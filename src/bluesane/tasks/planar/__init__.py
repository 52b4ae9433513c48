"""Gymnasium's planar MuJoCo tasks, compiled. They need neither Gymnasium nor MuJoCo."""
