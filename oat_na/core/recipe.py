"""The schema of recipes. `configs/default.toml` documents each key and gives its default."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from oat_na.core.settings import Settings

type Fraction = Annotated[float, Field(ge=0, lt=1)]


class PriorSettings(Settings):
    widen: bool
    loosening: Fraction
    unexplained: Fraction
    most_modes: Annotated[int, Field(ge=1, le=2000)]
    regimes: Annotated[int, Field(ge=1, le=200)]
    std: Literal["auto"] | PositiveFloat
    decay_depth: Literal["auto"] | PositiveFloat
    depth_scale: Literal["auto"] | PositiveFloat
    range_scale: Literal["auto"] | PositiveFloat

    @property
    def is_automatic(self) -> bool:
        """Whether the user has left the whole generic covariance to be fitted."""
        return {self.std, self.decay_depth, self.depth_scale, self.range_scale} == {"auto"}


class SurrogateSettings(Settings):
    inputs: Literal["eof", "grid"]
    physics: bool
    layers: Annotated[int, Field(ge=0, le=32)]
    width: Annotated[int, Field(ge=1, le=8192)]


class TrainingSettings(Settings):
    labels: Literal["tracer", "bellhop"]
    examples: Annotated[int, Field(ge=0, le=1_000_000)]
    validation: Annotated[float, Field(gt=0, le=0.5)]
    epochs: PositiveInt
    patience: PositiveInt
    batch: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    loss: Literal["laplace", "mse"]
    spectral_norm: bool
    jacobian_norm: NonNegativeFloat
    taylor_pairs: NonNegativeFloat
    neighbours: PositiveInt
    sobolev: NonNegativeFloat
    select: bool


class SetSettings(Settings):
    steps: NonNegativeInt
    geometries: Annotated[int, Field(ge=1, le=5000)]


class InversionSettings(Settings):
    operator: Literal["network", "linear", "straight"]
    solver: Literal["gauss-newton", "adam", "set"]
    iterations: PositiveInt
    learning_rate: PositiveFloat
    tolerance: Literal["noise"] | NonNegativeFloat
    basis: str
    regularization: str
    weight: PositiveFloat
    l1: NonNegativeFloat
    total_variation: NonNegativeFloat
    boundary: NonNegativeFloat
    time_scale: Literal["learned"] | NonNegativeFloat
    current_std: PositiveFloat
    adapt: bool
    robust: bool
    operator_error: Literal["covariance", "uniform", "none"]
    inflation: NonNegativeFloat


class SymaeSettings(Settings):
    coherent: PositiveInt
    nuisance: PositiveInt
    width: PositiveInt
    dropout: Fraction
    dropout_kind: Literal["bernoulli", "gaussian"]
    anchor: NonNegativeFloat
    steps: PositiveInt
    learning_rate: PositiveFloat


class Recipe(Settings):
    seed: NonNegativeInt
    prior: PriorSettings
    surrogate: SurrogateSettings
    training: TrainingSettings
    set: SetSettings
    inversion: InversionSettings
    symae: SymaeSettings
