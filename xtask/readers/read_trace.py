"""Reads a trace by Perfetto's published schema, checks that its references hold, and prints its sums."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "some fields are not in the schema"

tracks, names, frames, stacks, mappings = {}, {}, {}, {}, set()
open_slices, flows = defaultdict(list), {}
times, leaves, counters, wakeups = Counter(), Counter(), set(), 0
for packet in trace.packet:
    interned, event = packet.interned_data, packet.track_event
    names.update((name.iid, name.str.decode()) for name in interned.function_names)
    mappings.update(mapping.iid for mapping in interned.mappings)
    for frame in interned.frames:
        assert frame.mapping_id in mappings
        frames[frame.iid] = names[frame.function_name_id]
    stacks.update((stack.iid, [frames[frame] for frame in stack.frame_ids]) for stack in interned.callstacks)
    if packet.HasField("track_descriptor"):
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor
    elif packet.HasField("perf_sample"):
        leaves[stacks[packet.perf_sample.callstack_iid][-1]] += 1
    elif packet.HasField("track_event"):
        track = tracks[event.track_uuid]
        assert track.HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
        flows.update((flow, packet.timestamp) for flow in event.flow_ids)
        for flow in event.terminating_flow_ids:
            assert flows.pop(flow) <= packet.timestamp
            wakeups += 1
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            open_slices[event.track_uuid].append((event.categories[0], packet.timestamp))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            category, start = open_slices[event.track_uuid].pop()
            times[category] += packet.timestamp - start
        elif event.type == TrackEvent.TYPE_COUNTER:
            counters.add(track.name)
assert not flows and not any(open_slices.values())
print(json.dumps({"times": times, "samples": leaves.total(), "wakeups": wakeups, "counters": sorted(counters)}))
