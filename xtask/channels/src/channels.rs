//! `channels KIND (throughput|round-trip) BYTES COUNT` prints the nanoseconds and the wakes for each message.
//!
//! Every kind buffers about 1 MiB where it can be told to, copies each message in and out, and loses none.

use std::ffi::CString;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use dwell_stream::{Hub, Port, Reader, Shape, Writer};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;
use ipc_channel::ipc::{
    IpcBytesReceiver, IpcBytesSender, IpcOneShotServer, IpcSender, bytes_channel,
};

const BUFFER_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

trait Channel: Sized {
    type Listener;
    fn listen(size: usize) -> Result<(Self::Listener, String)>;
    fn join(listener: Self::Listener, address: &str, size: usize) -> Result<Self>;
    fn send(&mut self, bytes: &[u8]) -> Result<()>;
    fn receive(&mut self, buffer: &mut [u8]) -> Result<()>;
    fn flush(&mut self) {}
    fn wakes(&self) -> Option<u64> {
        None
    }
}

struct Dwell(Writer<'static>, Reader<'static>);

impl Channel for Dwell {
    type Listener = &'static Hub;

    fn listen(_: usize) -> Result<(Self::Listener, String)> {
        let hub =
            Box::leak(Box::new(Hub::create(Shape { capacity: BUFFER_BYTES, ..Shape::default() })?));
        Ok((hub, hub.address().to_string()))
    }

    fn join(hub: Self::Listener, address: &str, _: usize) -> Result<Self> {
        let mut writer = Box::leak(Box::new(Port::open(&CString::new(address)?)?)).writer()?;
        writer.flush();
        Ok(Self(writer, hub.accept(PATIENCE)?))
    }

    #[inline(always)]
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.send(0, bytes, PATIENCE)?)
    }

    #[inline(always)]
    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.1.receive(PATIENCE)?.copy_to(buffer);
        Ok(())
    }

    fn flush(&mut self) {
        self.0.flush();
    }

    fn wakes(&self) -> Option<u64> {
        Some(self.0.wakes() + self.1.wakes())
    }
}

/// Both of its sides poll, which is its fastest way.
struct Iceoryx(Publisher<ipc::Service, [u8], ()>, Subscriber<ipc::Service, [u8], ()>);

fn iceoryx_service(name: &str, size: usize) -> Result<PortFactory<ipc::Service, [u8], ()>> {
    set_log_level(LogLevel::Error);
    let node = NodeBuilder::new().create::<ipc::Service>()?;
    let service = node.service_builder(&name.try_into()?).publish_subscribe::<[u8]>();
    let service =
        service.max_publishers(1).max_subscribers(1).history_size(0).enable_safe_overflow(false);
    Ok(service.subscriber_max_buffer_size(BUFFER_BYTES / size).open_or_create()?)
}

impl Channel for Iceoryx {
    type Listener = Subscriber<ipc::Service, [u8], ()>;

    fn listen(size: usize) -> Result<(Self::Listener, String)> {
        let name = format!("dwell-bench-{}", std::process::id());
        Ok((iceoryx_service(&name, size)?.subscriber_builder().create()?, name))
    }

    fn join(subscriber: Self::Listener, name: &str, size: usize) -> Result<Self> {
        Ok(Self(
            iceoryx_service(name, size)?
                .publisher_builder()
                .initial_max_slice_len(size)
                .create()?,
            subscriber,
        ))
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        while self.0.loan_slice_uninit(bytes.len())?.write_from_slice(bytes).send()? == 0 {}
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        loop {
            if let Some(sample) = self.1.receive()? {
                buffer.copy_from_slice(&sample);
                return Ok(());
            }
        }
    }
}

struct IpcChannel(IpcBytesSender, IpcBytesReceiver);

impl Channel for IpcChannel {
    type Listener = IpcOneShotServer<IpcBytesReceiver>;

    fn listen(_: usize) -> Result<(Self::Listener, String)> {
        Ok(IpcOneShotServer::new()?)
    }

    fn join(server: Self::Listener, address: &str, _: usize) -> Result<Self> {
        let (sender, receiver) = bytes_channel()?;
        IpcSender::connect(address.to_owned())?.send(receiver)?;
        Ok(Self(sender, server.accept()?.1))
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.send(bytes)?)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(&self.1.recv()?);
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, mode, size, count] = &arguments[..] else { bail!("expected KIND MODE BYTES COUNT") };
    let (is_round_trip, size, count) = (mode == "round-trip", size.parse()?, count.parse()?);
    match kind.as_str() {
        "dwell-stream" => run::<Dwell>(is_round_trip, size, count),
        "iceoryx2" => run::<Iceoryx>(is_round_trip, size, count),
        "ipc-channel" => run::<IpcChannel>(is_round_trip, size, count),
        "memcpy" => {
            copy_through_buffer(size, count);
            Ok(())
        }
        _ => bail!("no such kind"),
    }
}

/// The two copies that any such channel makes, in one thread.
fn copy_through_buffer(size: usize, count: u64) {
    let (mut ring, mut message, start) = (vec![1_u8; BUFFER_BYTES], vec![0; size], Instant::now());
    for offset in (0..BUFFER_BYTES).step_by(size).cycle().take(count as usize) {
        black_box(&mut ring)[offset..][..size].copy_from_slice(&message);
        black_box(&mut message).copy_from_slice(&black_box(&ring)[offset..][..size]);
    }
    println!("{} NaN", start.elapsed().as_secs_f64() * 1e9 / count as f64);
}

fn run<C: Channel>(is_round_trip: bool, size: usize, count: u64) -> Result<()> {
    let ((listener, address), mut message) = (C::listen(size)?, vec![0; size]);
    let number_in = |message: &[u8]| message.first_chunk().copied().map(u64::from_ne_bytes);
    if let Ok(parent) = std::env::var("PARENT") {
        println!("{address}");
        let mut channel = C::join(listener, &parent, size)?;
        channel.send(&message)?;
        channel.flush();
        for number in 0..count {
            channel.receive(&mut message)?;
            ensure!(number_in(&message) == Some(number), "a message was lost");
            if is_round_trip {
                channel.send(&message)?;
                channel.flush();
            }
        }
        message[..8].copy_from_slice(&channel.wakes().unwrap_or(0).to_ne_bytes());
        channel.send(&message)?;
        channel.flush();
        return Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?);
    }
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(std::env::args().skip(1))
        .env("PARENT", address)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let address = BufReader::new(child.stdout.take().context("no output")?)
        .lines()
        .next()
        .context("no address")??;
    let mut channel = C::join(listener, &address, size)?;
    channel.receive(&mut message)?;
    let start = Instant::now();
    for number in 0..count {
        message[..8].copy_from_slice(&number.to_ne_bytes());
        channel.send(&message)?;
        if is_round_trip {
            channel.flush();
            channel.receive(&mut message)?;
        }
    }
    channel.flush();
    channel.receive(&mut message)?;
    let nanos = start.elapsed().as_secs_f64() * 1e9;
    let wakes = channel
        .wakes()
        .zip(number_in(&message))
        .map_or(f64::NAN, |(own, peers)| (own + peers) as f64);
    child.stdin.take().context("no input")?.write_all(b"\n")?;
    child.wait()?;
    println!("{} {}", nanos / count as f64, wakes / count as f64);
    Ok(())
}
