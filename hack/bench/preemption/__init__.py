"""Seeded scenes of preemption on real kubelets, their observer, and what preemption costs."""
