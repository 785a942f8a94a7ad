"""Initial-value ray tracing: integrate rays from their launch point to a target line.

With slowness s = 1/c, a ray obeys dx/dσ = p and dp/dσ = ∇s²/2, at any angle. Each step is a
parabola that ends on a cell boundary, so no step crosses a discontinuity of the gradient. The
travel time is the action ∫ (p² + s²)/2 dσ, which is stationary: a path error is of second order.

Rays advance in lockstep, `LANE_COUNT` at a time, so that the compiler can vectorize the step.

Notation: (r, z) is range and depth in m, with z positive downwards; (pr, pz) is the slowness vector
p in s/m; (gr, gz) is ∇s²/2; h is the step in σ, in m²/s.
"""

import numpy as np

from oat_na.core.arrays import BoolArray, FloatArray, IntArray, RecordArray
from oat_na.raytracing.compilation import declare_fields, ensure_capacity, kernel, subkernel

LANE_COUNT = 32
# Outer boundary of the cells that extend the field beyond its grid: longer than any path on earth.
OUTER_BOUNDARY_M = 1e9
# Maximum deviation of a step from its initial tangent. It limits the step size in large cells, and
# with it the error of treating the gradient as constant over a step.
MAX_STEP_DEVIATION_M = 0.3
# Minimum slowness normal to a boundary after crossing or reflection, that of a grazing angle of
# 1e-4 rad. Without it, a ray along a sound-speed minimum would take arbitrarily short steps.
MIN_NORMAL_SLOWNESS_S_PER_M = 1e-4 / 1500
# A ray bound for a horizontal line is absorbed if the bottom reflects it to less than this grazing
# angle. It could otherwise travel indefinitely, without reaching a boundary or the line.
MIN_STEEP_GRAZING_ANGLE_RAD = np.radians(3.0)

# A grid cell, in which c = c0 + cr·r + cz·z + crz·r·z. `max_step` is the upper bound on h.
CELL = np.dtype(
    declare_fields("f8", "c0", "cr", "cz", "crz", "left", "right", "top", "bottom", "max_step")
)

# One ray to integrate, and its result.
SHOT = np.dtype(
    [
        # Input: the launch point, and the launch angle in rad from +r towards +z.
        *declare_fields("f8", "r", "z", "angle"),
        # Input: the target line's unit normal, and its distance from the launch point.
        *declare_fields("f8", "normal_r", "normal_z", "line_distance"),
        # Output: the travel time to the line, the position along the line, and d(time)/d(offset).
        *declare_fields("f8", "time", "offset", "slowness"),
        ("normal_slowness", "f8"),  # output: the slowness across the line
        # Input: unless the ray is `folded`, the method of images applies, and its depth changes
        # sign at each surface bounce. A folded ray crosses a horizontal line many times: it ends
        # there after exactly `final_surface_bounces` and `max_bottom_bounces`.
        *declare_fields("i4", "folded", "max_bottom_bounces", "final_surface_bounces"),
        # Output: `turning_points` includes bounces. A ray is `absorbed` if it terminates off the
        # line, for example by exceeding `max_bottom_bounces`. It is `backscattered` if a slope has
        # reversed its horizontal direction, which absorbs a ray bound for a vertical line.
        *declare_fields("i4", "surface_bounces", "bottom_bounces", "turning_points"),
        *declare_fields("i4", "absorbed", "backscattered"),
    ]
)

VERTEX = np.dtype([("shot_index", "i8"), *declare_fields("f8", "r", "z", "time")])

# The state of all lanes, as a structure of arrays. Every field is a float, so that it vectorizes.
_LANE_FIELDS = (
    *(CELL.names or ()),  # a copy of the current cell
    "r",
    "z",
    "pr",
    "pz",
    "time",
    "image_sign",  # (−1)^surface_bounces
    "surface_bounces",
    "cell_index",  # in the flattened cells
    "normal_r",
    "normal_z",
    "line_constant",  # the target line is normal · (r, z) = line_constant
    "termination",  # 0 while the ray advances, then `_REACHED_LINE` or `_ABSORBED`
    "vertical_direction",  # the sign of pz after the previous step
    "previous_surface_bounces",
    "turning_points",
    "bottom_bounces",
)
_LANES = np.dtype([(name, "f8", (LANE_COUNT,)) for name in _LANE_FIELDS])
_REACHED_LINE, _ABSORBED = 1.0, 2.0


@kernel
def build_cells(ranges: FloatArray, depths: FloatArray, speed: FloatArray) -> RecordArray:
    """Tabulate the coefficients of a bilinear sound-speed field.

    Parameters
    ----------
    ranges, depths : FloatArray
        Increasing node coordinates in m.
    speed : FloatArray
        (range, depth) sound speed in m/s.

    Returns
    -------
    RecordArray
        (column, layer) array of `CELL`. The first and last columns extend the edge profiles.
    """
    cells = np.empty((len(ranges) + 1, len(depths) - 1), CELL)
    for column in range(len(ranges) + 1):
        left, right = max(column - 1, 0), min(column, len(ranges) - 1)
        width = ranges[right] - ranges[left] if right > left else 1.0
        for layer in range(len(depths) - 1):
            cell = cells[column, layer]
            cell.left = ranges[left] if column > 0 else -OUTER_BOUNDARY_M
            cell.right = ranges[right] if column < len(ranges) else OUTER_BOUNDARY_M
            cell.top, cell.bottom = depths[layer], depths[layer + 1]
            height = cell.bottom - cell.top
            corner_speed = speed[left, layer]
            left_gradient = (speed[left, layer + 1] - corner_speed) / height
            right_gradient = (speed[right, layer + 1] - speed[right, layer]) / height
            range_gradient = (speed[right, layer] - corner_speed) / width
            cell.crz = (right_gradient - left_gradient) / width
            cell.cz = left_gradient - cell.crz * ranges[left]
            cell.cr = range_gradient - cell.crz * cell.top
            cell.c0 = corner_speed - range_gradient * ranges[left] - cell.cz * cell.top
            max_gradient = max(abs(left_gradient), abs(right_gradient)) + abs(range_gradient) + 1e-9
            max_length = np.sqrt(2 * MAX_STEP_DEVIATION_M * corner_speed / max_gradient)
            cell.max_step = corner_speed * max_length
    return cells


@subkernel
def find_cell(cells: RecordArray, r: float, z: float) -> tuple[int, int]:
    """Return the column and layer of the cell that contains the point (r, z)."""
    column = np.searchsorted(cells[:-1, 0].right, r)
    layer = np.searchsorted(cells[0, :-1].bottom, z)
    return int(column), int(layer)


@subkernel
def interpolate_speed(cell: RecordArray, r: float, z: float) -> float:
    """Return the sound speed in m/s at the point (r, z) of `cell`."""
    return cell.c0 + cell.cr * r + (cell.cz + cell.crz * r) * z


@subkernel
def has_horizontal_line(shot: RecordArray) -> bool:
    """Return whether a shot, or a fan of shots, is folded and has a horizontal target line."""
    return shot.folded != 0 and shot.normal_r == 0


@subkernel
def integrate_rays(
    cells: RecordArray,
    bathymetry: FloatArray,
    shots: RecordArray,
    record_vertices: bool,
    cancelled: BoolArray,
) -> RecordArray:
    """Integrate each shot to its target line, and fill in its output fields.

    Parameters
    ----------
    cells : RecordArray
        The result of `build_cells`.
    bathymetry : FloatArray
        (column, 2) intercept in m and slope of the bottom depth in each column of cells. An empty
        array selects the fast path: the lower boundary of the cells absorbs every ray, and turning
        points are not counted.
    shots : RecordArray
        Array of `SHOT`, modified in place.
    record_vertices : bool
        Whether to record the paths.
    cancelled : BoolArray
        The flag of `call_cancellable`.

    Returns
    -------
    RecordArray
        The `VERTEX` records of all shots, interleaved; empty unless `record_vertices`.
    """
    lane_storage = np.zeros(1, _LANES)
    lane_ray_index = np.full(LANE_COUNT, -1)  # index in `shots`, or -1 for an idle lane
    flat_cells = cells.reshape(-1)
    vertices = np.empty(128 * len(shots) if record_vertices else 0, VERTEX)
    launched_count = finished_count = vertex_count = 0
    lane_storage[0].termination[:] = _REACHED_LINE
    while finished_count < len(shots) and not cancelled[0]:
        lanes = lane_storage[0]  # inside the loop, because a record does not keep its array alive
        if record_vertices and vertex_count + 2 * LANE_COUNT > len(vertices):
            vertices = ensure_capacity(vertices, vertex_count + 2 * LANE_COUNT)
        for lane in range(LANE_COUNT):
            if record_vertices and lane_ray_index[lane] >= 0:
                _record_vertex(lanes, lane, lane_ray_index[lane], vertices[vertex_count])
                vertex_count += 1
            if lanes.termination[lane]:
                if lane_ray_index[lane] >= 0:
                    _store_result(lanes, lane, shots[lane_ray_index[lane]])
                    finished_count += 1
                    lane_ray_index[lane] = -1
                if launched_count == len(shots):
                    continue
                _launch_ray(lanes, lane, shots[launched_count], cells)
                lane_ray_index[lane] = launched_count
                launched_count += 1
                if record_vertices:
                    _record_vertex(lanes, lane, lane_ray_index[lane], vertices[vertex_count])
                    vertex_count += 1
            # An unsigned index avoids numba's check for negative indices.
            cell = flat_cells[np.uint64(np.int64(lanes.cell_index[lane]))]
            lanes.c0[lane], lanes.cr[lane] = cell.c0, cell.cr
            lanes.cz[lane], lanes.crz[lane] = cell.cz, cell.crz
            lanes.left[lane], lanes.right[lane] = cell.left, cell.right
            lanes.top[lane], lanes.bottom[lane] = cell.top, cell.bottom
            lanes.max_step[lane] = cell.max_step
        if len(bathymetry):
            _limit_steps_to_bottom(lanes, lane_ray_index, bathymetry, cells.shape[1])
        _advance_lanes(lanes, cells.shape[1], flat_cells[0].top, flat_cells[-1].bottom)
        if len(bathymetry):
            _count_turns_and_reflect(lanes, lane_ray_index, bathymetry, cells.shape[1], shots)
    return vertices[:vertex_count]


@subkernel
def _launch_ray(lanes: RecordArray, lane: int, shot: RecordArray, cells: RecordArray) -> None:
    """Initialize `lane` with the launch state of `shot`."""
    column, layer = find_cell(cells, shot.r, shot.z)
    slowness = 1 / interpolate_speed(cells[column, layer], shot.r, shot.z)
    lanes.cell_index[lane] = column * cells.shape[1] + layer
    lanes.r[lane], lanes.z[lane] = shot.r, shot.z
    lanes.pr[lane], lanes.pz[lane] = slowness * np.cos(shot.angle), slowness * np.sin(shot.angle)
    lanes.normal_r[lane], lanes.normal_z[lane] = shot.normal_r, shot.normal_z
    lanes.line_constant[lane] = shot.normal_r * shot.r + shot.normal_z * shot.z + shot.line_distance
    lanes.time[lane] = lanes.termination[lane] = 0
    lanes.surface_bounces[lane] = lanes.previous_surface_bounces[lane] = 0
    lanes.turning_points[lane] = lanes.bottom_bounces[lane] = 0
    lanes.image_sign[lane] = 1
    lanes.vertical_direction[lane] = 1 if lanes.pz[lane] >= 0 else -1
    shot.backscattered = False
    if has_horizontal_line(shot):
        _update_horizontal_line(lanes, lane, shot)


@subkernel
def _update_horizontal_line(lanes: RecordArray, lane: int, shot: RecordArray) -> None:
    """Enable the target line if the ray has just started its final leg, and disable it if not."""
    lanes.normal_z[lane], lanes.line_constant[lane] = 0, OUTER_BOUNDARY_M
    if (
        lanes.surface_bounces[lane] == shot.final_surface_bounces
        and lanes.bottom_bounces[lane] == shot.max_bottom_bounces
    ):
        lanes.normal_z[lane] = shot.normal_z * lanes.image_sign[lane]
        lanes.line_constant[lane] = shot.normal_z * shot.z + shot.line_distance
        is_past_line = shot.normal_z * lanes.z[lane] > lanes.line_constant[lane]
        if is_past_line or shot.normal_z * lanes.pz[lane] <= 0:
            lanes.termination[lane] = _ABSORBED


@subkernel
def _advance_lanes(
    lanes: RecordArray, layer_count: int, surface_depth: float, max_depth: float
) -> None:
    """Advance every lane to a cell boundary or the target line, or by `max_step` if that is less.

    The loop body uses conditional expressions in place of branches, so that it vectorizes.
    """
    for lane in range(LANE_COUNT):
        r, z, pr, pz = lanes.r[lane], lanes.z[lane], lanes.pr[lane], lanes.pz[lane]
        c0, cr, cz, crz = lanes.c0[lane], lanes.cr[lane], lanes.cz[lane], lanes.crz[lane]
        top, bottom = lanes.top[lane], lanes.bottom[lane]
        left, right = lanes.left[lane], lanes.right[lane]
        s = 1 / (c0 + cr * r + (cz + crz * r) * z)
        gr, gz = -s * s * s * (cr + crz * z), -s * s * s * (cz + crz * r)

        # Solve velocity·h + acceleration·h²/2 = distance for the step to a layer boundary: the one
        # in the direction of travel or, if the ray turns before it, the opposite one.
        direction = 1.0 if pz >= 0 else -1.0
        forward_distance = max(bottom - z if pz >= 0 else z - top, 0.0)
        velocity, acceleration = abs(pz) + 1e-18, gz * direction
        turns = velocity * velocity + 2 * acceleration * forward_distance < 0
        distance = forward_distance - (bottom - top) if turns else forward_distance
        velocity_sum = velocity + np.sqrt(velocity * velocity + 2 * acceleration * distance)
        numerator = velocity_sum if turns else 2 * distance
        step_to_layer = numerator / (-acceleration if turns else velocity_sum)
        direction = -direction if turns else direction
        step_to_column = max(right - r if pr >= 0 else r - left, 0.0) / (abs(pr) + 1e-18)
        normal_r, normal_z = lanes.normal_r[lane], lanes.normal_z[lane] * lanes.image_sign[lane]
        line_distance = max(lanes.line_constant[lane] - normal_r * r - normal_z * z, 0.0)
        step_to_line = line_distance / max(normal_r * pr + normal_z * pz, 1e-18)
        h = min(min(step_to_layer, step_to_column), min(step_to_line, lanes.max_step[lane]))

        # Update the position, and integrate the action. The suffix 1 marks the end of the step.
        at_line = h == step_to_line
        at_layer = (h == step_to_layer) & ~at_line
        at_column = (h == step_to_column) & ~at_line
        r += pr * h
        z = (bottom if direction > 0 else top) if at_layer else z + (pz + 0.5 * gz * h) * h
        s1 = 1 / (c0 + cr * r + (cz + crz * r) * z)
        gr1, gz1 = -s1 * s1 * s1 * (cr + crz * z), -s1 * s1 * s1 * (cz + crz * r)
        kinetic = pr * pr + pz * pz + gz * h * (pz + gz * h / 3)
        slope_change = (gr - gr1) * pr + gz * pz - gz1 * (pz + gz * h)
        potential = 0.5 * (s * s + s1 * s1) + slope_change * h / 6
        lanes.time[lane] += 0.5 * h * (kinetic + potential)

        # Update the slowness vector, and enter the next cell or reflect from the surface.
        column_increment = (layer_count if pr >= 0 else -layer_count) if at_column else 0
        pz += 0.5 * (gz + gz1) * h
        pz = direction * max(direction * pz, MIN_NORMAL_SLOWNESS_S_PER_M) if at_layer else pz
        at_surface = at_layer & (direction < 0) & (top == surface_depth)
        at_max_depth = at_layer & (direction > 0) & (bottom == max_depth)
        lanes.r[lane], lanes.z[lane] = r, z
        lanes.pr[lane], lanes.pz[lane] = pr + 0.5 * (gr + gr1) * h, -pz if at_surface else pz
        lanes.image_sign[lane] *= -1.0 if at_surface else 1.0
        lanes.surface_bounces[lane] += 1.0 if at_surface else 0.0
        lanes.cell_index[lane] += column_increment + (direction if at_layer & ~at_surface else 0.0)
        termination = _REACHED_LINE if at_line else _ABSORBED if at_max_depth else 0.0
        lanes.termination[lane] = max(lanes.termination[lane], termination)


@subkernel
def _limit_steps_to_bottom(
    lanes: RecordArray, lane_ray_index: IntArray, bathymetry: FloatArray, layer_count: int
) -> None:
    """Reduce each lane's `max_step` to the step at which its parabola intersects the bottom."""
    for lane in range(LANE_COUNT):
        if lane_ray_index[lane] < 0:
            continue
        r, z, column = lanes.r[lane], lanes.z[lane], int(lanes.cell_index[lane]) // layer_count
        gradient = lanes.cz[lane] + lanes.crz[lane] * r
        acceleration = -gradient / (lanes.c0[lane] + lanes.cr[lane] * r + gradient * z) ** 3
        distance = max(bathymetry[column, 0] + bathymetry[column, 1] * r - z, 0.0)
        velocity = lanes.pz[lane] - bathymetry[column, 1] * lanes.pr[lane]
        discriminant = velocity * velocity + 2 * acceleration * distance
        if velocity > 0 and discriminant >= 0:
            step = 2 * distance / (velocity + np.sqrt(discriminant))
            lanes.max_step[lane] = min(lanes.max_step[lane], step)
        elif acceleration > 0:
            step = (np.sqrt(discriminant) - velocity) / acceleration
            lanes.max_step[lane] = min(lanes.max_step[lane], step)


@subkernel
def _count_turns_and_reflect(
    lanes: RecordArray,
    lane_ray_index: IntArray,
    bathymetry: FloatArray,
    layer_count: int,
    shots: RecordArray,
) -> None:
    """Count the turning points of the last step, and reflect rays that have reached the bottom."""
    for lane in range(LANE_COUNT):
        if lane_ray_index[lane] < 0:
            continue
        bounced = lanes.surface_bounces[lane] > lanes.previous_surface_bounces[lane]
        direction = 1.0 if lanes.pz[lane] >= 0 else -1.0
        refracted = (-1.0 if bounced else direction) != lanes.vertical_direction[lane]
        lanes.turning_points[lane] += int(bounced) + int(refracted)
        lanes.previous_surface_bounces[lane] = lanes.surface_bounces[lane]
        lanes.vertical_direction[lane] = direction
        shot = shots[lane_ray_index[lane]]
        is_steep = has_horizontal_line(shot)
        if is_steep and refracted:
            lanes.termination[lane] = _ABSORBED
        if lanes.termination[lane]:
            continue
        if is_steep and bounced:
            _update_horizontal_line(lanes, lane, shot)

        # Specular reflection about the bottom's downward normal (−slope, 1).
        column = int(lanes.cell_index[lane]) // layer_count
        intercept, slope = bathymetry[column, 0], bathymetry[column, 1]
        incident = lanes.pz[lane] - slope * lanes.pr[lane]
        if incident < 0 or lanes.z[lane] < intercept + slope * lanes.r[lane] - 1e-7:
            continue
        pz_change = (incident + max(incident, MIN_NORMAL_SLOWNESS_S_PER_M)) / (1 + slope * slope)
        pr, pz = lanes.pr[lane] + pz_change * slope, lanes.pz[lane] - pz_change
        shot.backscattered |= pr * np.cos(shot.angle) <= 0
        is_shallow = -pz < np.tan(MIN_STEEP_GRAZING_ANGLE_RAD) * abs(pr)
        leaves_fan = is_shallow if is_steep else shot.backscattered != 0
        if leaves_fan or lanes.bottom_bounces[lane] >= shot.max_bottom_bounces:
            lanes.termination[lane] = _ABSORBED
            continue
        lanes.pr[lane], lanes.pz[lane] = pr, pz
        lanes.bottom_bounces[lane] += 1
        lanes.turning_points[lane] += 1
        lanes.vertical_direction[lane] = 1.0 if pz >= 0 else -1.0
        if is_steep:
            _update_horizontal_line(lanes, lane, shot)


@subkernel
def _store_result(lanes: RecordArray, lane: int, shot: RecordArray) -> None:
    """Fill in the output fields of `shot` from a terminated lane.

    The ray is extrapolated linearly to the target line, so that an absorbed ray can still bracket
    an eigenray.
    """
    image_sign = 1.0 if shot.folded else lanes.image_sign[lane]
    r, z = lanes.r[lane] - shot.r, lanes.z[lane] * image_sign - shot.z
    pr, pz = lanes.pr[lane], lanes.pz[lane] * image_sign
    remaining_distance = shot.line_distance - shot.normal_r * r - shot.normal_z * z
    shot.normal_slowness = max(shot.normal_r * pr + shot.normal_z * pz, 1e-18)
    h = remaining_distance / shot.normal_slowness
    shot.time = lanes.time[lane] + h * (pr * pr + pz * pz)
    shot.offset = shot.normal_r * (z + h * pz) - shot.normal_z * (r + h * pr)
    shot.slowness = shot.normal_r * pz - shot.normal_z * pr
    shot.surface_bounces = int(lanes.surface_bounces[lane])
    shot.bottom_bounces = int(lanes.bottom_bounces[lane])
    shot.turning_points = int(lanes.turning_points[lane])
    shot.absorbed = lanes.termination[lane] == _ABSORBED


@subkernel
def _record_vertex(lanes: RecordArray, lane: int, shot_index: int, vertex: RecordArray) -> None:
    vertex.shot_index = shot_index
    vertex.r, vertex.z, vertex.time = lanes.r[lane], lanes.z[lane], lanes.time[lane]
