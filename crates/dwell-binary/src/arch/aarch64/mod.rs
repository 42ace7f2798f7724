pub(crate) mod code;
pub(crate) mod decode;
pub mod registers;
