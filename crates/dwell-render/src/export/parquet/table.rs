//! Writes rows as one Parquet file. Every table starts with the recording's id.

use std::fs::File;
use std::sync::Arc;

use dwell_format::Nanos;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

const VALUES_PER_GROUP: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Integer,
    Fraction,
    Flag,
    Text,
    Texts,
}

pub(super) enum Cell {
    Null,
    Integer(i64),
    Fraction(f64),
    Flag(bool),
    Text(ByteArray),
    Texts(Vec<ByteArray>),
}

macro_rules! cells {
    ($($type:ty => $convert:expr,)*) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                ($convert)(value)
            }
        }
    )*};
}

cells! {
    u64 => |number: u64| Self::Integer(number.min(i64::MAX as u64) as i64),
    u32 => |number: u32| Self::Integer(number.into()),
    Nanos => |time: Nanos| time.0.into(),
    f64 => Self::Fraction,
    bool => Self::Flag,
    &str => |text: &str| Self::Text(text.into()),
    Vec<&str> => |texts: Vec<&str>| Self::Texts(texts.into_iter().map(ByteArray::from).collect()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

/// Only the values of the column's own kind are used.
#[derive(Default)]
struct Column {
    integers: Vec<i64>,
    fractions: Vec<f64>,
    flags: Vec<bool>,
    texts: Vec<ByteArray>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Column {
    fn push(&mut self, cell: Cell) {
        let (before, is_there) = (self.definitions.len(), !matches!(&cell, Cell::Null));
        self.definitions.push(is_there.into());
        match cell {
            Cell::Null => {}
            Cell::Integer(value) => self.integers.push(value),
            Cell::Fraction(value) => self.fractions.push(value),
            Cell::Flag(value) => self.flags.push(value),
            Cell::Text(value) => self.texts.push(value),
            Cell::Texts(values) => {
                self.definitions[before] = (!values.is_empty()).into();
                self.definitions.resize(before + values.len().max(1), 1);
                self.repetitions.push(0);
                self.repetitions.resize(self.definitions.len(), 1);
                self.texts.extend(values);
            }
        }
    }
}

pub(super) struct Table<const N: usize> {
    writer: SerializedFileWriter<File>,
    recording: ByteArray,
    columns: Vec<Column>,
    values: usize,
    /// The first failure. Nothing is written after it.
    result: Result<()>,
}

impl<const N: usize> Table<N> {
    pub(super) fn new(file: File, recording: &str, columns: [(&str, Kind); N]) -> Result<Self> {
        let fields = [("recording", Kind::Text)].into_iter().chain(columns).map(|(name, kind)| match kind {
            Kind::Integer => format!("optional int64 {name};"),
            Kind::Fraction => format!("optional double {name};"),
            Kind::Flag => format!("optional boolean {name};"),
            Kind::Text => format!("optional binary {name} (STRING);"),
            Kind::Texts => format!("required group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}"),
        });
        let schema =
            parse_message_type(&format!("message dwell {{ {} }}", String::from_iter(fields)))?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        Ok(Self {
            writer: SerializedFileWriter::new(
                file,
                Arc::new(schema),
                Arc::new(properties.build()),
            )?,
            recording: recording.into(),
            columns: (0..=N).map(|_| Column::default()).collect(),
            values: 0,
            result: Ok(()),
        })
    }

    pub(super) fn row(&mut self, cells: [Cell; N]) {
        let cells = [Cell::Text(self.recording.clone())].into_iter().chain(cells);
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            self.values += if let Cell::Texts(texts) = &cell { texts.len() + 1 } else { 1 };
            column.push(cell);
        }
        if self.values >= VALUES_PER_GROUP && self.result.is_ok() {
            self.result = self.write_group();
        }
    }

    pub(super) fn finish(mut self) -> Result<()> {
        std::mem::replace(&mut self.result, Ok(()))?;
        if self.values > 0 {
            self.write_group()?;
        }
        self.writer.close().map(drop)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in self.columns.iter_mut().map(std::mem::take) {
            let Some(mut writer) = group.next_column()? else { break };
            let (definitions, repetitions) = (
                Some(&column.definitions[..]),
                Some(&column.repetitions[..]).filter(|levels| !levels.is_empty()),
            );
            match writer.untyped() {
                ColumnWriter::Int64ColumnWriter(writer) => {
                    writer.write_batch(&column.integers, definitions, None)
                }
                ColumnWriter::DoubleColumnWriter(writer) => {
                    writer.write_batch(&column.fractions, definitions, None)
                }
                ColumnWriter::BoolColumnWriter(writer) => {
                    writer.write_batch(&column.flags, definitions, None)
                }
                ColumnWriter::ByteArrayColumnWriter(writer) => {
                    writer.write_batch(&column.texts, definitions, repetitions)
                }
                _ => Ok(0),
            }?;
            writer.close()?;
        }
        self.values = 0;
        group.close().map(drop)
    }
}
