"""Many hospitals on one machine: simulations, evaluations, audits and benchmarks."""
