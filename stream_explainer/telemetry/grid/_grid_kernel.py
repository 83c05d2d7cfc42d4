"""The time grid's compiled loop, which stores rows and closes windows. time_grid.py states the rules.

Raw readings are buffered in pages of one hop each, so the order of their arrival has no effect. Page k
holds the last hop of window k. A node's open pages form a linked list, oldest first.
"""

import numpy as np

from stream_explainer.jit import compile_entry_point, pass_by_reference, register_kernel_function
from stream_explainer.jobs import job_codes
from stream_explainer.jobs.job_codes import UNKNOWN_JOB
from stream_explainer.telemetry.grid._grid_state import (
    ACTIVATION,
    INCOMPLETE,
    NEVER,
    NO_READING,
    NO_ROW,
    TIMEOUT,
    WINDOW,
    ColumnMapping,
    IncomingRows,
    NodeBuffers,
    OutputBuffers,
    PageBuffers,
)
from stream_explainer.telemetry.grid._window_kernel import build_window
from stream_explainer.telemetry.grid.release_schedule import MAX_LEAD_LATENESSES

DONE, OUTPUT_FULL, NEEDS_PAGES = range(3)
MAX_OUTPUTS_PER_WINDOW = 3  # a timeout, an activation and the window

_has_job = register_kernel_function(job_codes.has_job)


def _advance_grid(
    controls: np.ndarray, state: tuple[ColumnMapping, NodeBuffers, PageBuffers, IncomingRows, OutputBuffers]
) -> int:
    """Store the rows from the cursor on, then advance every node to the watermark.

    Returns DONE, or the reason for stopping early. The next call then resumes at the cursor.
    """
    control = controls[0]
    columns, nodes = pass_by_reference(state[0]), pass_by_reference(state[1])
    pages, rows = pass_by_reference(state[2]), pass_by_reference(state[3])
    output = pass_by_reference(state[4])
    while control.cursor < len(rows.order) + len(nodes.table):
        sweeping = control.cursor >= len(rows.order)
        row = 0 if sweeping else rows.order[control.cursor]
        slot = control.cursor - len(rows.order) if sweeping else rows.slots[row]
        time_us = control.watermark_us if sweeping else min(control.watermark_us, rows.timestamps_us[row])
        node = nodes.table[slot]
        while node.active:
            if control.output_count + MAX_OUTPUTS_PER_WINDOW > len(output.table):
                return OUTPUT_FULL
            is_silent = time_us - node.last_seen_us > control.timeout_us
            ending = is_silent or (sweeping and control.flush)
            end_us = min(time_us, node.last_seen_us + control.timeout_us)
            if ending and node.head < 0 and node.window * control.hop > node.last_cell:
                if is_silent:
                    node.closed_us = max(node.closed_us, end_us)
                    _emit_timeout(control, output, node, slot, node.last_cell, node.last_seen_us)
                node.active = False
                break
            is_complete = _is_complete(node, pages)
            if is_complete:
                closed_us = pages.table[node.head].last_arrival_us
            else:
                closed_us = _find_expiry_us(control, node, pages, time_us)
            if closed_us == NEVER and not ending:
                break
            node.closed_us = max(node.closed_us, end_us if closed_us == NEVER else closed_us)
            _close_window(control, columns, nodes, pages, output, slot, ending, is_complete)
        if not sweeping:
            if control.free_page < 0 and control.can_grow:
                return NEEDS_PAGES
            _store_row(control, columns, node, pages, rows, row)
        control.cursor += 1
    return DONE


@register_kernel_function
def _is_complete(node: np.record, pages: PageBuffers) -> bool:
    """Whether the next window has every reading. A node's first window never does: earlier rows may come."""
    if node.head < 0 or not node.started:
        return False
    page = pages.table[node.head]
    return page.window == node.window and page.reading_count == page.expected_count


@register_kernel_function
def _find_expiry_us(control: np.record, node: np.record, pages: PageBuffers, time_us: int) -> int:
    """Return the record time at which the next window stopped waiting for rows, or NEVER if it still waits.

    The result is computed from the buffered rows, and not from `time_us`, so batching does not affect it.
    """
    expiry_cell = node.window * control.hop + control.length + control.lateness_cells
    if node.recent_cell < expiry_cell:
        return NEVER
    if control.free_page < 0 and not control.can_grow:
        return time_us
    expiry_us, passed_us, passed_count = NEVER, 0, 0
    page = node.head
    while page >= 0 and (expiry_us >= time_us or passed_count < 2):
        header = pages.table[page]
        if header.window > node.window:
            expiry_us = min(expiry_us, header.first_timestamp_us + control.lateness_us)
            first_cell = (header.window - 1) * control.hop + control.length
            for step in range(max(0, expiry_cell - first_cell), control.hop if passed_count < 2 else 0):
                if passed_count < 2 and pages.jobs[page, step] != NO_ROW:  # two cells set `recent_cell`
                    passed_us = max(passed_us, pages.arrivals_us[page, step])
                    passed_count += 1
        page = header.next
    return max(expiry_us, passed_us) if expiry_us < time_us else NEVER


@register_kernel_function
def _store_row(
    control: np.record,
    columns: ColumnMapping,
    node: np.record,
    pages: PageBuffers,
    rows: IncomingRows,
    row: int,
) -> None:
    first, last, timestamp_us = rows.column_starts[row], rows.column_ends[row], rows.timestamps_us[row]
    has_metrics = last > first
    # A slow sampler's reading goes in the last cell of its period, so no window uses a later reading.
    period = columns.periods[rows.targets[first]] if has_metrics else 1
    period_index, offset_us = divmod(rows.event_times_us[row], period * control.interval_us)
    cell = (period_index + 1) * period - 1
    window = (cell - control.length) // control.hop + 1
    if not node.active:
        node.active, node.started, node.head, node.job = True, False, -1, UNKNOWN_JOB
        node.window, node.last_cell, node.closed_us = window, cell, 0
        node.last_filled_window = node.last_seen_us = node.latest_cell = -NEVER
    if window < node.window:
        if node.started:
            control.late += has_metrics
            return
        node.window = window
    if period_index * period != node.latest_cell:
        node.recent_cell = min(period_index * period, node.latest_cell)
        node.latest_cell = period_index * period
    node.last_cell = max(node.last_cell, cell)
    node.last_seen_us = max(node.last_seen_us, timestamp_us, control.previous_watermark_us)

    page = _acquire_page(control, columns, node, pages, window)
    if page < 0:
        control.buffer_full += 1
        return
    step = cell - ((window - 1) * control.hop + control.length)
    phase = offset_us * NO_READING // (period * control.interval_us)
    phases, values = pages.phases[page, step], pages.values[page, step]
    value_offset = rows.value_offsets[row]
    added_count = 0
    for index in range(first, last):
        column = rows.targets[index]
        if phase < phases[column]:
            added_count += phases[column] == NO_READING
            phases[column] = phase
            values[column] = rows.values[value_offset + rows.sources[index]]
    header = pages.table[page]
    header.reading_count += added_count
    header.last_seen_us = max(header.last_seen_us, timestamp_us, control.previous_watermark_us)
    header.first_timestamp_us = min(header.first_timestamp_us, timestamp_us)
    control.duplicate += has_metrics and added_count == 0
    if added_count or pages.jobs[page, step] == NO_ROW:
        # One record dated far ahead must not delay the node's later windows. 0 is an unknown watermark.
        max_arrival_us = control.watermark_us + MAX_LEAD_LATENESSES * control.lateness_us
        arrival_us = min(timestamp_us, max_arrival_us) if control.watermark_us else timestamp_us
        pages.arrivals_us[page, step] = max(pages.arrivals_us[page, step], arrival_us)
        header.last_arrival_us = max(header.last_arrival_us, arrival_us)
    pages.jobs[page, step] = max(pages.jobs[page, step], rows.jobs[row] if has_metrics else UNKNOWN_JOB)


@register_kernel_function
def _acquire_page(
    control: np.record, columns: ColumnMapping, node: np.record, pages: PageBuffers, window: int
) -> int:
    """Return the index of the node's page for `window`, allocating it if needed, or -1 if none is free."""
    previous, following = -1, node.head
    while following >= 0 and pages.table[following].window < window:
        previous, following = following, pages.table[following].next
    if following >= 0 and pages.table[following].window == window:
        return following
    page = control.free_page
    if page < 0:
        return -1
    header = pages.table[page]
    control.free_page = header.next
    header.window, header.next, header.first_timestamp_us = window, following, NEVER
    header.last_seen_us = header.last_arrival_us = header.reading_count = header.expected_count = 0
    end = window * control.hop + control.length
    for period in columns.periods:
        header.expected_count += control.hop if period == 1 else end // period - (end - control.hop) // period
    pages.phases[page].fill(NO_READING)
    pages.jobs[page].fill(NO_ROW)
    pages.arrivals_us[page].fill(0)
    if previous < 0:
        node.head = page
    else:
        pages.table[previous].next = page
    return page


@register_kernel_function
def _close_window(
    control: np.record,
    columns: ColumnMapping,
    nodes: NodeBuffers,
    pages: PageBuffers,
    output: OutputBuffers,
    slot: int,
    ending: bool,
    is_complete: bool,
) -> None:
    node, length, hop = nodes.table[slot], control.length, control.hop
    node.started = True
    start = node.window * hop
    page = node.head if node.head >= 0 and pages.table[node.head].window == node.window else -1
    has_no_history = node.window - node.last_filled_window > (length + control.gap_limit - 1) // hop
    if has_no_history and page < 0:
        # Skip to the window in which the node's rows resume.
        resume = pages.table[node.head].window if node.head >= 0 else NEVER // hop
        if not ending:
            resume = min(resume, (node.recent_cell - control.lateness_cells - length) // hop + 1)
        node.window = max(node.window + 1, resume)
        return
    if has_no_history:
        # Rows that were read ahead of the watermark can hide a timeout until their window closes.
        idle_us = pages.table[page].first_timestamp_us - node.closed_seen_us
        if node.last_filled_window > -NEVER and idle_us > control.timeout_us:
            _emit_timeout(control, output, node, slot, node.closed_cell, node.closed_seen_us)
        step = 0
        while pages.jobs[page, step] == NO_ROW:
            step += 1
        node.first_cell = start + length - hop + step
        _emit_output(control, output, node, ACTIVATION, slot, node.first_cell)
        nodes.history[slot].fill(np.nan)
        nodes.readings[slot].fill(np.nan)
        nodes.jobs[slot].fill(NO_ROW)
        nodes.timestamps_us[slot].fill(NEVER)

    complete_count, reset_count = build_window(
        columns,
        pages.values[page],
        pages.phases[page] if page >= 0 else output.empty_phases,
        start + length - hop,
        nodes.readings[slot],
        nodes.history[slot],
        output.scratch,
        output.rates,
        output.values[control.window_count],
    )
    control.resets += reset_count

    jobs = nodes.jobs[slot]
    row_count = busy_count = 0
    for step in range(length):
        if step + hop < length:
            jobs[step] = jobs[step + hop]
        else:
            jobs[step] = pages.jobs[page, step + hop - length] if page >= 0 else NO_ROW
        if jobs[step] != NO_ROW:
            node.job, node.closed_cell = jobs[step], start + step
            row_count += 1
            busy_count += _has_job(jobs[step])
    if complete_count:
        entry = _emit_output(control, output, node, WINDOW, slot, start)
        entry.busy, entry.timed_out = busy_count / max(row_count, 1), not is_complete
        control.window_count += 1
    elif node.first_cell <= start <= node.last_cell:
        _emit_output(control, output, node, INCOMPLETE, slot, start)

    ring = nodes.timestamps_us[slot]
    ring[node.window % len(ring)] = pages.table[page].first_timestamp_us if page >= 0 else NEVER
    if page >= 0:
        header = pages.table[page]
        node.head, node.last_filled_window, node.closed_seen_us = (
            header.next,
            node.window,
            header.last_seen_us,
        )
        header.next, header.first_timestamp_us, control.free_page = control.free_page, NEVER, page
    node.window += 1


@register_kernel_function
def _emit_timeout(
    control: np.record, output: OutputBuffers, node: np.record, slot: int, last_cell: int, last_seen_us: int
) -> None:
    entry = _emit_output(control, output, node, TIMEOUT, slot, last_cell + 1)
    entry.last_seen_us = last_seen_us
    entry.window_start_us = last_cell // control.hop * control.hop * control.interval_us


@register_kernel_function
def _emit_output(
    control: np.record, output: OutputBuffers, node: np.record, kind: int, slot: int, cell: int
) -> np.record:
    entry = output.table[control.output_count]
    entry.kind, entry.slot, entry.time_us, entry.job = kind, slot, cell * control.interval_us, node.job
    entry.window_start_us, entry.closed_us = node.window * control.hop * control.interval_us, node.closed_us
    control.output_count += 1
    return entry


advance_grid = compile_entry_point(_advance_grid)
