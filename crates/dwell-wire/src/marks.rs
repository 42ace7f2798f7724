//! The tags of phase marks, and what follows the time in each. A name is the rest of the message.

/// A name. It opens a phase in the sending thread.
pub const BEGIN: u32 = 1;
/// Nothing. It closes the thread's innermost open phase.
pub const END: u32 = 2;
/// A name.
pub const INSTANT: u32 = 3;
/// A signed word, and a name.
pub const COUNTER: u32 = 4;
/// A name. It opens a phase that lasts through any exec, until the process ends.
pub const BEGIN_PROCESS: u32 = 5;

/// Longer names are cut.
pub const MAX_NAME_BYTES: usize = 200;
