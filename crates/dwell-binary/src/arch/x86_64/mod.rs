pub(super) mod code;
pub(crate) mod decode;
pub(super) mod registers;
