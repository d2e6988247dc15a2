"""The fast evaluator: graphs as flat programs for numba, which sampling and simulation run on points."""
