//! A parent that reads the lines that its child writes.

use std::error::Error;
use std::ffi::CString;
use std::process::Command;
use std::time::Duration;

use dwell_stream::{Hub, Port, Shape};

const PATIENCE: Duration = Duration::from_secs(5);
const LINES: u32 = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    std::env::args().nth(1).map_or_else(parent, child)
}

fn parent() -> Result<(), Box<dyn Error>> {
    let hub = Hub::create(Shape::default())?;
    let mut child =
        Command::new(std::env::current_exe()?).arg(hub.address().to_string()).spawn()?;
    let mut reader = hub.accept(PATIENCE)?;
    let (mut buffer, mut bytes) = ([0; 64], 0);
    loop {
        match reader.receive(PATIENCE) {
            Ok(message) => bytes += message.copy_to(&mut buffer).len(),
            Err(dwell_stream::Error::Closed) => break,
            Err(error) => return Err(error.into()),
        }
    }
    child.wait()?;
    println!("The parent read {bytes} bytes.");
    Ok(())
}

fn child(address: String) -> Result<(), Box<dyn Error>> {
    let port = Port::open(&CString::new(address)?)?;
    let mut writer = port.writer()?;
    for number in 0..LINES {
        writer.send(number, format!("line {number}").as_bytes(), PATIENCE)?;
    }
    println!("The child sent {LINES} lines, and woke the parent {} times.", writer.wakes());
    Ok(())
}
