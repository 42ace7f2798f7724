//! A page process streams drawing commands to a graphics process. With `--stream`, through `dwell-stream`.

use std::error::Error;
use std::ffi::CString;
use std::hint::black_box;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use dwell_stream::{Hub, Port, Shape};

type Outcome = Result<(), Box<dyn Error>>;
type DrawCommand = [u8; 32];

const COMMANDS: u64 = 40_000;
const PATIENCE: Duration = Duration::from_secs(5);

#[inline(never)]
fn lay_out_box(number: u64) -> DrawCommand {
    let position =
        (0..4000).fold(number, |position, step| black_box(position.rotate_left(5) ^ step));
    std::array::from_fn(|byte| (position >> byte) as u8)
}

#[inline(never)]
fn draw(command: &[u8]) {
    black_box(command.iter().map(|&byte| u64::from(byte)).sum::<u64>());
}

#[inline(never)]
fn send_commands(mut send: impl FnMut(&DrawCommand) -> Outcome) -> Outcome {
    (0..COMMANDS).try_for_each(|number| send(&lay_out_box(number)))
}

#[inline(never)]
fn receive_from_pipe(mut pipe: impl Read) {
    let mut commands = [0; 4096];
    while let Ok(size @ 1..) = pipe.read(&mut commands) {
        commands[..size].chunks(size_of::<DrawCommand>()).for_each(draw);
    }
}

#[inline(never)]
fn receive_from_stream(hub: &Hub) -> Outcome {
    let mut reader = hub.accept(PATIENCE)?;
    while let Ok(message) = reader.receive(PATIENCE) {
        draw(message.copy_to(&mut DrawCommand::default()));
    }
    Ok(())
}

fn main() -> Outcome {
    let (arguments, mut page) =
        (Vec::from_iter(std::env::args().skip(1)), Command::new(std::env::current_exe()?));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["page"] => {
            let mut pipe = std::fs::File::create("/dev/stdout")?;
            send_commands(|command| Ok(pipe.write_all(command)?))
        }
        ["page", address] => {
            let port = Port::open(&CString::new(address)?)?;
            let mut writer = port.writer()?;
            send_commands(|command| Ok(writer.send(0, command, PATIENCE)?))
        }
        ["--stream"] => {
            let hub = Hub::create(Shape::default())?;
            let mut page = page.args(["page", &hub.address().to_string()]).spawn()?;
            receive_from_stream(&hub)?;
            Ok(page.wait().map(drop)?)
        }
        _ => {
            let mut page = page.arg("page").stdout(Stdio::piped()).spawn()?;
            page.stdout.take().into_iter().for_each(receive_from_pipe);
            Ok(page.wait().map(drop)?)
        }
    }
}
