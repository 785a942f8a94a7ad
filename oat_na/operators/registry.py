"""The list of all operator terms."""

from oat_na.operators.averaged import AveragedRayTerm
from oat_na.operators.base import Term, TermContext
from oat_na.operators.bias import BiasTerm
from oat_na.operators.boundaries import BottomTerm, SeaLevelTerm
from oat_na.operators.calibration import CalibrationTerm
from oat_na.operators.clock import ClockTerm
from oat_na.operators.current import CurrentTerm
from oat_na.operators.function import FunctionTerm
from oat_na.operators.gradient import GradientTerm
from oat_na.operators.multipath import MultipathTerm
from oat_na.operators.position import PositionTerm
from oat_na.operators.ray_tracing import RayTracingTerm
from oat_na.operators.set_network import SetNetworkTerm
from oat_na.operators.surrogate import SurrogateTerm
from oat_na.operators.survey import SurveyMapTerm

# Evaluated in this order. The acoustic terms come last, so that the tracer selects among several
# arrivals by picks from which the other terms are already removed.
TERMS: list[type[Term]] = [
    CalibrationTerm,
    ClockTerm,
    BiasTerm,
    PositionTerm,
    BottomTerm,
    SeaLevelTerm,
    GradientTerm,
    SurveyMapTerm,
    CurrentTerm,
    SurrogateTerm,
    FunctionTerm,
    SetNetworkTerm,
    AveragedRayTerm,
    MultipathTerm,
    RayTracingTerm,
]


def build_terms(context: TermContext) -> list[Term]:
    """Build every term that applies to `context`."""
    terms = (term_class.from_context(context) for term_class in TERMS)
    return [term for term in terms if term is not None]
