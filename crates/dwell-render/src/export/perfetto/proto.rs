//! The messages and fields of Perfetto's `trace.proto` that the export uses.

use prost::Message;

pub(super) const BEGIN: u32 = 1;
pub(super) const END: u32 = 2;
pub(super) const INSTANT: u32 = 3;
pub(super) const COUNTER: u32 = 4;
pub(super) const STATE_CLEARED: u32 = 1;
pub(super) const NEEDS_STATE: u32 = 2;

/// A trace is any number of these, one after another.
#[derive(Message)]
pub(super) struct Trace {
    #[prost(message, optional, tag = "1")]
    pub(super) packet: Option<Packet>,
}

#[derive(Message)]
pub(super) struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub(super) timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub(super) sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub(super) event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub(super) interned: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    pub(super) sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    pub(super) track: Option<TrackDescriptor>,
    #[prost(message, optional, tag = "66")]
    pub(super) sample: Option<PerfSample>,
}

#[derive(Message)]
pub(super) struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub(super) uuid: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub(super) parent: u64,
    #[prost(message, optional, tag = "8")]
    pub(super) counter: Option<CounterDescriptor>,
}

#[derive(Message)]
pub(super) struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pub(super) pid: i32,
    #[prost(string, tag = "6")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pub(super) pid: i32,
    #[prost(int32, required, tag = "2")]
    pub(super) tid: i32,
    #[prost(string, tag = "5")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct CounterDescriptor {
    #[prost(string, tag = "6")]
    pub(super) unit_name: String,
}

#[derive(Message)]
pub(super) struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub(super) annotations: Vec<DebugAnnotation>,
    #[prost(uint32, tag = "9")]
    pub(super) kind: u32,
    #[prost(uint64, tag = "11")]
    pub(super) track: u64,
    #[prost(string, tag = "22")]
    pub(super) category: String,
    #[prost(string, tag = "23")]
    pub(super) name: String,
    #[prost(double, optional, tag = "44")]
    pub(super) value: Option<f64>,
    #[prost(fixed64, optional, tag = "47")]
    pub(super) flow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub(super) ended_flow: Option<u64>,
}

#[derive(Message)]
pub(super) struct DebugAnnotation {
    #[prost(string, tag = "6")]
    pub(super) value: String,
    #[prost(string, tag = "10")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct PerfSample {
    #[prost(uint32, required, tag = "2")]
    pub(super) pid: u32,
    #[prost(uint32, required, tag = "3")]
    pub(super) tid: u32,
    #[prost(uint64, tag = "4")]
    pub(super) callstack: u64,
    /// One for the kernel and two for user code.
    #[prost(uint32, tag = "5")]
    pub(super) mode: u32,
}

#[derive(Message)]
pub(super) struct InternedData {
    #[prost(message, repeated, tag = "5")]
    pub(super) function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = "6")]
    pub(super) frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub(super) callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = "16")]
    pub(super) build_ids: Vec<InternedString>,
    #[prost(message, repeated, tag = "17")]
    pub(super) mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = "19")]
    pub(super) mappings: Vec<Mapping>,
}

#[derive(Message)]
pub(super) struct InternedString {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, required, tag = "2")]
    pub(super) text: String,
}

#[derive(Message)]
pub(super) struct Frame {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) name: u64,
    #[prost(uint64, tag = "3")]
    pub(super) mapping: u64,
}

#[derive(Message)]
pub(super) struct Callstack {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    /// Outermost first.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub(super) frames: Vec<u64>,
}

#[derive(Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) build_id: u64,
    #[prost(uint64, tag = "7")]
    pub(super) path: u64,
}
