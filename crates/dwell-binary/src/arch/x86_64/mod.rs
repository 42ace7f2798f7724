pub(super) mod code;
pub(super) mod registers;
