"""Two-point ray tracing: find every ray that connects a source to a receiver.

A fan of rays is integrated to a target line through the receivers. Adjacent rays bound a ray tube,
which is bisected until the wavefront across it is smooth. The travel time at a receiver inside the
tube is the cubic Hermite interpolant of the two rays' times, whose derivatives along the line are
their slownesses. `a` and `b` denote the two shots that bound a tube.

Direct and surface rays are searched for speed, by the method of images. All other fans are
`folded`, and are searched for completeness: a tube is also bisected while a fold of the wavefront,
at a caustic or a boundary, could hide a pair of eigenrays between its two rays.
"""

import numpy as np

from oat_na.core.arrays import BoolArray, FloatArray, RecordArray
from oat_na.core.rays import COUNT_VARIABLES
from oat_na.raytracing.compilation import declare_fields, ensure_capacity, kernel, subkernel
from oat_na.raytracing.integrator import (
    SHOT,
    find_cell,
    has_horizontal_line,
    integrate_rays,
    interpolate_speed,
)

# Initial spacing of launch angles. Rays that can turn form caustics, and need dense sampling. For
# steeper rays the offset is monotonic in the angle, and bisection supplies the resolution.
TURNING_RAY_SPACING_RAD = np.radians(0.35)
STEEP_RAY_SPACING_RAD = np.radians(3.0)
# Bisection stops at this tube width, which spans 0.1 m at `REFERENCE_DISTANCE_M`. At longer
# distances the angle decreases in proportion, so that the span stays the same.
MIN_TUBE_WIDTH_RAD = 2e-5
REFERENCE_DISTANCE_M = 5000
# A folded tube near a target is bisected down to this fraction of that width, which resolves the
# 0.05 mm between an instrument on a boundary and that boundary.
FOLDED_WIDTH_FRACTION = 1e-5
# A first arrival is strong, so its tube is wide. Its search stops at this multiple of that width,
# and skips tubes that are later by this margin than a strong arrival at every target.
FIRST_ARRIVAL_WIDTH_FACTOR, FIRST_ARRIVAL_MARGIN_S = 8.0, 2e-4
# The path "first" is the earliest arrival of this amplitude (−6 dB). A waveguide holds many such
# arrivals, and a picker passes over weaker precursors.
FIRST_AMPLITUDE = 0.5
# Steeper rays hardly advance in range, so they are traced to a horizontal line instead of a
# vertical one. So are backscattered rays. Each eigenray is accepted from only one of the two fans.
MAX_LAUNCH_ANGLE_RAD = np.radians(87.0)
# A tube is smooth if its time difference matches the trapezoidal integral of its slownesses to
# this tolerance. It controls the interpolation error of the travel times.
TIME_TOLERANCE_S = 3e-6
# The error of regula falsi is proportional to the product of the two bracketing rays' residuals.
# A path is traced once that product is below this tolerance, or after this many iterations.
RESIDUAL_PRODUCT_TOLERANCE_M2 = 1.0
MAX_REFINEMENT_ITERATIONS = 4

# Rays with a common source and target line (see `SHOT`), for targets[target_start:target_stop].
FAN = np.dtype(
    [
        *declare_fields("f8", "r", "z", "normal_r", "normal_z", "line_distance"),
        *declare_fields("i8", "folded", "max_bottom_bounces", "final_surface_bounces"),
        # For a horizontal line, the launch direction (+1 is down) and maximum angle from it in rad.
        # For a vertical line and a `folded` fan, a `max_tilt` other than 0 is the margin by which
        # the launch angles exceed Snell's bound for a direct ray.
        *declare_fields("f8", "launch_direction", "max_tilt"),
        *declare_fields("i8", "target_start", "target_stop"),
    ]
)
# A row of the ray table: its receiver's offset along the target line in m, and the required
# counts. Targets are sorted by offset within a fan.
TARGET = np.dtype([("offset", "f8"), *declare_fields("i8", *COUNT_VARIABLES, "ray_index")])
# One eigenray.
ARRIVAL = np.dtype(
    [
        *declare_fields("i8", "ray_index", "fan_index", *COUNT_VARIABLES),
        # Time in s, offset in m, and launch angle in rad.
        *declare_fields("f8", "time", "offset", "angle"),
        # The amplitude relative to spherical spreading over the approximate path length in m.
        *declare_fields("f8", "amplitude", "length"),
        # The bracketing rays' launch angles, and their offsets minus the target's in m.
        *declare_fields("f8", "angle_a", "angle_b", "residual_a", "residual_b"),
    ]
)
_TUBE = np.dtype(
    [
        *declare_fields("i8", "fan_index", "shot_index_a", "shot_index_b"),
        # The remaining shot of the bisected parent tube, or -1, and the parent's `overshoot`. That
        # estimates in m how far the offsets within a folded tube may exceed those of its two rays.
        ("outer_shot_index", "i8"),
        ("overshoot", "f8"),
    ]
)


@kernel
def find_arrivals(
    cells: RecordArray,
    bathymetry: FloatArray,
    speed: FloatArray,
    fans: RecordArray,
    targets: RecordArray,
    min_amplitude: float,
    oversampling: int,
    cancelled: BoolArray,
) -> RecordArray:
    """Find all eigenrays of the targets.

    Parameters
    ----------
    cells, bathymetry, cancelled
        As for `integrate_rays`.
    speed : FloatArray
        The (range, depth) sound speed in m/s from which `cells` was built.
    fans, targets : RecordArray
        Arrays of `FAN` and `TARGET`.
    min_amplitude : float
        Minimum amplitude of an arrival, relative to spherical spreading.
    oversampling : int
        The factor by which the initial launch angles are denser than by default.

    Returns
    -------
    RecordArray
        Unordered array of `ARRIVAL`.
    """
    is_level = not bathymetry[:, 1].any()
    shots, tubes = _initialize_fans(cells, speed, fans, targets, oversampling, is_level)
    arrivals = np.empty(2 * len(targets), ARRIVAL)
    arrival_count, traced_count, shot_count = 0, 0, len(shots)
    strong_times = np.full(len(targets), np.inf)  # of each target's earliest so far
    while len(tubes):
        integrate_rays(cells, bathymetry, shots[traced_count:shot_count], False, cancelled)
        traced_count = shot_count
        shots = ensure_capacity(shots, shot_count + len(tubes))
        next_tubes = np.empty(2 * len(tubes), _TUBE)
        for tube_index in range(len(tubes)):
            if cancelled[0]:
                return arrivals[:0]
            tube = tubes[tube_index]
            fan_index, index_a, index_b = tube.fan_index, tube.shot_index_a, tube.shot_index_b
            fan, a, b = fans[fan_index], shots[index_a], shots[index_b]
            if _seeks_first_arrival(fan):
                latest = strong_times[fan.target_start : fan.target_stop].max()
                if min(a.time, b.time) > latest + FIRST_ARRIVAL_MARGIN_S:
                    continue
            overshoot = 0.0
            if fan.folded:
                overshoot = _estimate_overshoot(a, b, shots[tube.outer_shot_index], tube)
            if _needs_bisection(a, b, fan, targets, overshoot, min_amplitude):
                _initialize_shot(shots[shot_count], fan, 0.5 * (a.angle + b.angle))
                next_index = 2 * (shot_count - traced_count)
                first, second = next_tubes[next_index], next_tubes[next_index + 1]
                _initialize_tube(first, fan_index, index_a, shot_count, index_b, overshoot)
                _initialize_tube(second, fan_index, shot_count, index_b, index_a, overshoot)
                shot_count += 1
                continue
            if _seeks_first_arrival(fan) and abs(a.turning_points - b.turning_points) > 1:
                continue  # the tube is unresolved
            capacity = arrival_count + fan.target_stop - fan.target_start
            if capacity > len(arrivals):
                arrivals = ensure_capacity(arrivals, capacity)
            for target_index in range(fan.target_start, fan.target_stop):
                target = targets[target_index]
                if _brackets_target(a, b, target) and (
                    _matches_bounces(a, target) or _matches_bounces(b, target)
                ):
                    arrival = arrivals[arrival_count]
                    _interpolate_arrival(arrival, a, b, target)
                    arrival.fan_index = fan_index
                    if (
                        target.ray_id in (0, arrival.ray_id)
                        and arrival.amplitude >= min_amplitude
                        and _belongs_to_fan(arrival, a)
                    ):
                        arrival_count += 1
                        if arrival.amplitude >= FIRST_AMPLITUDE:
                            strong_times[target_index] = min(
                                strong_times[target_index], arrival.time
                            )
        tubes = next_tubes[: 2 * (shot_count - traced_count)]
    return arrivals[:arrival_count]


@kernel
def trace_paths(
    cells: RecordArray,
    bathymetry: FloatArray,
    fans: RecordArray,
    arrivals: RecordArray,
    cancelled: BoolArray,
) -> RecordArray:
    """Refine each arrival's launch angle by regula falsi, and trace its path.

    Parameters
    ----------
    cells, bathymetry, fans, cancelled
        As for `find_arrivals`.
    arrivals : RecordArray
        Array of `ARRIVAL`. Its brackets are narrowed in place.

    Returns
    -------
    RecordArray
        The `VERTEX` records of all paths, interleaved. `shot_index` is the index in `arrivals`.
    """
    shots = np.empty(len(arrivals), SHOT)
    pending = np.arange(len(arrivals))
    for _ in range(MAX_REFINEMENT_ITERATIONS):
        pending = np.array([index for index in pending if _needs_refinement(arrivals[index])])
        for shot_index, arrival_index in enumerate(pending):
            arrival = arrivals[arrival_index]
            _initialize_shot(shots[shot_index], fans[arrival.fan_index], _estimate_angle(arrival))
        integrate_rays(cells, bathymetry, shots[: len(pending)], False, cancelled)
        if cancelled[0]:
            break
        for shot_index, arrival_index in enumerate(pending):
            shot, arrival = shots[shot_index], arrivals[arrival_index]
            residual = shot.offset - arrival.offset
            if residual * arrival.residual_a > 0:
                arrival.angle_a, arrival.residual_a = shot.angle, residual
            else:
                arrival.angle_b, arrival.residual_b = shot.angle, residual
    for shot_index, arrival in enumerate(arrivals):
        _initialize_shot(shots[shot_index], fans[arrival.fan_index], _estimate_angle(arrival))
    return integrate_rays(cells, bathymetry, shots, True, cancelled)


@subkernel
def _seeks_first_arrival(fan: RecordArray) -> bool:
    return fan.max_tilt > 0 and not has_horizontal_line(fan)


@subkernel
def _needs_refinement(arrival: RecordArray) -> bool:
    return -arrival.residual_a * arrival.residual_b > RESIDUAL_PRODUCT_TOLERANCE_M2


@subkernel
def _estimate_angle(arrival: RecordArray) -> float:
    """Return the launch angle in rad at which the linearly interpolated residual is zero."""
    residual_a, residual_b = arrival.residual_a, arrival.residual_b
    fraction = residual_a / (residual_a - residual_b) if residual_a else 0.0
    return arrival.angle_a + fraction * (arrival.angle_b - arrival.angle_a)


@subkernel
def _initialize_fans(
    cells: RecordArray,
    speed: FloatArray,
    fans: RecordArray,
    targets: RecordArray,
    oversampling: int,
    is_level: bool,
) -> tuple[RecordArray, RecordArray]:
    """Return the initial shots of all fans, and the tubes between adjacent shots."""
    min_speed, max_speed = float(speed.min()), float(speed.max())
    range_variation = 0.0  # the maximum relative change of the sound speed along range
    for (_, level), node_speed in np.ndenumerate(speed):
        range_variation = max(range_variation, abs(node_speed / speed[0, level] - 1))
    capacity = 0
    for fan in fans:
        sector = 2 * fan.max_tilt if has_horizontal_line(fan) else np.pi
        capacity += int(oversampling * sector / TURNING_RAY_SPACING_RAD + 8)
    shots, tubes = np.empty(capacity, SHOT), np.empty(capacity, _TUBE)
    shot_count = 0
    for fan_index, fan in enumerate(fans):
        source_speed = interpolate_speed(cells[find_cell(cells, fan.r, fan.z)], fan.r, fan.z)
        # Angles here are measured downwards from the horizontal, in the direction of travel.
        direction = 1.0 if fan.normal_r >= 0 else -1.0
        normal_angle = np.arctan2(fan.normal_z, abs(fan.normal_r))
        first_target, last_target = targets[fan.target_start], targets[fan.target_stop - 1]
        first_chord = normal_angle + direction * np.arctan2(first_target.offset, fan.line_distance)
        last_chord = normal_angle + direction * np.arctan2(last_target.offset, fan.line_distance)
        min_chord, max_chord = min(first_chord, last_chord), max(first_chord, last_chord)
        # Snell's bound is exact only in a range-independent field.
        margin = 0.01 + 5 * range_variation * abs(fan.normal_z)
        angle = -_compute_max_launch_angle(-min_chord, source_speed, min_speed, max_speed) - margin
        max_angle = (
            _compute_max_launch_angle(max_chord, source_speed, min_speed, max_speed) + margin
        )
        if has_horizontal_line(fan):
            angle = fan.launch_direction * np.pi / 2 - fan.max_tilt
            max_angle = angle + 2 * fan.max_tilt
        elif _seeks_first_arrival(fan):
            max_angle = min(max(-angle, max_angle) + fan.max_tilt, MAX_LAUNCH_ANGLE_RAD)
            angle = -max_angle
        elif fan.folded:
            angle, max_angle = -MAX_LAUNCH_ANGLE_RAD, MAX_LAUNCH_ANGLE_RAD
        critical_angle = np.arccos(min(source_speed / max_speed, 1.0))
        _initialize_shot(shots[shot_count], fan, angle if direction > 0 else np.pi - angle)
        shot_count += 1
        while angle < max_angle:
            can_turn = -critical_angle - STEEP_RAY_SPACING_RAD < angle < critical_angle
            is_dense = can_turn or (fan.folded and not has_horizontal_line(fan))
            spacing = TURNING_RAY_SPACING_RAD if is_dense else STEEP_RAY_SPACING_RAD
            if can_turn or not is_level:  # else only the boundaries fold the wavefront
                spacing /= oversampling
            angle = min(angle + spacing, max_angle)
            _initialize_shot(shots[shot_count], fan, angle if direction > 0 else np.pi - angle)
            tube_index = shot_count - fan_index - 1  # each fan has one tube fewer than shots
            _initialize_tube(tubes[tube_index], fan_index, shot_count - 1, shot_count, -1, 0.0)
            shot_count += 1
    return shots[:shot_count], tubes[: shot_count - len(fans)]


@subkernel
def _compute_max_launch_angle(
    chord_angle: float, source_speed: float, min_speed: float, max_speed: float
) -> float:
    """Return Snell's upper bound on the launch angle of a ray whose chord has `chord_angle`.

    The ray is parallel to its chord at some point, and cos(angle)/c is constant along it.
    """
    if chord_angle < 0 and np.cos(chord_angle) < min_speed / max_speed:
        return -np.arccos(np.cos(chord_angle) * source_speed / min_speed)
    return np.arccos(np.cos(max(chord_angle, 0.0)) * min(source_speed / max_speed, 1.0))


@subkernel
def _initialize_shot(shot: RecordArray, fan: RecordArray, angle: float) -> None:
    shot.r, shot.z, shot.angle = fan.r, fan.z, angle
    shot.normal_r, shot.normal_z, shot.line_distance = fan.normal_r, fan.normal_z, fan.line_distance
    shot.folded, shot.max_bottom_bounces = fan.folded, fan.max_bottom_bounces
    shot.final_surface_bounces = fan.final_surface_bounces


@subkernel
def _initialize_tube(
    tube: RecordArray,
    fan_index: int,
    index_a: int,
    index_b: int,
    outer_index: int,
    overshoot: float,
) -> None:
    tube.fan_index, tube.shot_index_a, tube.shot_index_b = fan_index, index_a, index_b
    tube.outer_shot_index, tube.overshoot = outer_index, overshoot


@subkernel
def _compute_spherical_width(a: RecordArray, b: RecordArray) -> float:
    """Return the width in m along the line that the tube would have without refraction."""
    if a.absorbed or b.absorbed:
        shot = b if a.absorbed else a
        return abs(b.angle - a.angle) * shot.time / shot.normal_slowness
    return abs(b.angle - a.angle) * (a.time + b.time) / (a.normal_slowness + b.normal_slowness)


@subkernel
def _estimate_overshoot(
    a: RecordArray, b: RecordArray, outer: RecordArray, tube: RecordArray
) -> float:
    """Estimate the `overshoot` of a tube from the second difference of its parent's offsets.

    That difference can vanish by chance, so the estimate decreases no faster than it does for a
    smooth wavefront, by a factor of 4 at each bisection.
    """
    if a.absorbed or b.absorbed:  # extrapolated offsets are not reliable
        return 2 * _compute_spherical_width(a, b)
    if tube.outer_shot_index < 0 or outer.absorbed:
        return 2 * max(abs(b.offset - a.offset), _compute_spherical_width(a, b))
    end, middle = (a, b) if abs(outer.angle - a.angle) > abs(outer.angle - b.angle) else (b, a)
    return max(abs(end.offset - 2 * middle.offset + outer.offset), tube.overshoot / 4)


@subkernel
def _needs_bisection(
    a: RecordArray,
    b: RecordArray,
    fan: RecordArray,
    targets: RecordArray,
    overshoot: float,
    min_amplitude: float,
) -> bool:
    """Return whether the tube may contain a target and is too wide to interpolate across."""
    angular_width, width = abs(b.angle - a.angle), b.offset - a.offset
    distance_ratio = REFERENCE_DISTANCE_M / max(a.line_distance, REFERENCE_DISTANCE_M)
    min_angular_width = 2 * MIN_TUBE_WIDTH_RAD * distance_ratio
    if _seeks_first_arrival(fan):
        min_angular_width *= FIRST_ARRIVAL_WIDTH_FACTOR
        min_amplitude = FIRST_AMPLITUDE
    is_narrow = angular_width < min_angular_width
    time_mismatch = abs(b.time - a.time - 0.5 * (a.slowness + b.slowness) * width)
    is_smooth = time_mismatch < TIME_TOLERANCE_S
    same_branch = (
        a.surface_bounces == b.surface_bounces
        and a.bottom_bounces == b.bottom_bounces
        and a.absorbed == b.absorbed
    )
    turning_difference = abs(a.turning_points - b.turning_points)
    if not a.folded:
        if is_narrow or min(a.surface_bounces, b.surface_bounces) > 1:
            return False
        # A tube that is not smooth may contain a caustic, and then extends beyond its two rays.
        overshoot = 0.0 if is_smooth else 0.5 * a.line_distance * angular_width
    elif a.absorbed and b.absorbed:  # rays may pass between two different obstacles
        return not is_narrow and turning_difference > 0
    elif is_narrow:
        # A discontinuity of the wavefront is bisected until it is too weak to be an arrival.
        is_weak = _compute_spherical_width(a, b) < min_amplitude**2 * abs(width)
        is_unresolved = turning_difference > (0 if same_branch else 1)
        if is_weak or is_unresolved or angular_width < FOLDED_WIDTH_FRACTION * min_angular_width:
            return False
    elif a.absorbed or b.absorbed or turning_difference > (1 if is_smooth else 0):
        return True  # the tube contains a fold of unknown extent
    is_monotonic = overshoot <= 0.5 * abs(width)
    if same_branch and is_smooth and is_monotonic:
        return False
    min_offset = min(a.offset, b.offset) - overshoot
    max_offset = max(a.offset, b.offset) + overshoot
    for target_index in range(fan.target_start, fan.target_stop):
        if min_offset <= targets[target_index].offset <= max_offset:
            return True
    return False


@subkernel
def _belongs_to_fan(arrival: RecordArray, shot: RecordArray) -> bool:
    """Return False for an eigenray to a horizontal line that a vertical line also yields."""
    if not has_horizontal_line(shot) or shot.backscattered:
        return True
    return abs(np.cos(arrival.angle)) < np.cos(MAX_LAUNCH_ANGLE_RAD)


@subkernel
def _brackets_target(a: RecordArray, b: RecordArray, target: RecordArray) -> bool:
    """Return whether `target` lies between the offsets of the two shots."""
    if (a.offset - target.offset) * (b.offset - target.offset) > 0 or a.offset == b.offset:
        return False
    # A target exactly on a ray belongs to only one of the two adjacent tubes.
    return not (a.folded and (a.absorbed or b.absorbed or b.offset == target.offset))


@subkernel
def _matches_bounces(shot: RecordArray, target: RecordArray) -> bool:
    """Return whether `shot` reaches the line with the bounce counts that `target` requires."""
    surface, bottom = target.surface_bounces, target.bottom_bounces
    surface_matches = (surface == shot.surface_bounces) | (surface < 0)
    bottom_matches = (bottom == shot.bottom_bounces) | (bottom < 0)
    return surface_matches and bottom_matches and not shot.absorbed


@subkernel
def _interpolate_arrival(
    arrival: RecordArray, a: RecordArray, b: RecordArray, target: RecordArray
) -> None:
    """Fill in `arrival`, except `fan_index`, by interpolating across the tube to `target`."""
    width, time_change = b.offset - a.offset, b.time - a.time
    fraction = (target.offset - a.offset) / width
    excess_a, excess_b = a.slowness * width - time_change, b.slowness * width - time_change
    hermite_term = (1 - fraction) * excess_a - fraction * excess_b
    arrival.time = a.time + fraction * time_change + fraction * (1 - fraction) * hermite_term
    if a.folded:
        arrival.length = arrival.time / np.hypot(a.slowness, a.normal_slowness)
        arrival.amplitude = np.sqrt(_compute_spherical_width(a, b) / abs(width))
    else:
        arrival.length = np.hypot(a.line_distance, target.offset)
        spreading = abs((b.angle - a.angle) / (width * a.line_distance))
        arrival.amplitude = arrival.length * np.sqrt(spreading)
    arrival.ray_index, arrival.offset = target.ray_index, target.offset
    arrival.angle_a, arrival.residual_a = a.angle, a.offset - target.offset
    arrival.angle_b, arrival.residual_b = b.angle, b.offset - target.offset
    arrival.angle = a.angle + fraction * (b.angle - a.angle)

    # The counts are those of the shot whose slowness along the line has the arrival's sign.
    matching, other = a, b
    if (a.slowness + fraction * (b.slowness - a.slowness)) * a.slowness < 0:
        matching, other = b, a
    arrival.surface_bounces = matching.surface_bounces
    arrival.bottom_bounces = matching.bottom_bounces
    # In a tube that contains the horizontal, upward and downward rays differ by one turning point.
    is_upward, turning_points = np.sin(arrival.angle) < 0, matching.turning_points
    if is_upward != (np.sin(matching.angle) < 0):
        turning_points += 1 if other.turning_points > matching.turning_points else -1
    arrival.ray_id = max(turning_points, 0) * (1 if is_upward else -1)
