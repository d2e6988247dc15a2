"""Certificates: candidate Lyapunov functions, whose sublevel sets are the regions.

A module for each family.
"""

from certkit.certificate.family import Family
from certkit.certificate.function import Certificate
from certkit.certificate.quadratic import quadratic
from certkit.kinds import Kinds

FAMILIES = Kinds[Family](__name__, Family, "certificate family")

__all__ = ["FAMILIES", "Certificate", "Family", "quadratic"]
