//! What a socket is connected to. These are questions to the kernel; no socket of the program is touched.

use std::net::{IpAddr, SocketAddr};

use dwell_format::Duty;
use procfs::process::Process;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::observation::{FarAddress, Task};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SHOW_PEER: u32 = 4;
const PEER_ATTRIBUTE: u16 = 2;
/// A netlink header and a `unix_diag_msg`; the attributes follow.
const REPLY_HEADER_SIZE: usize = 32;
const STATE_OFFSET: usize = 18;
const LISTENING: u8 = 10;

pub(super) struct FarEnd {
    /// As `/proc/PID/fd` shows it, if it is on this machine.
    pub(super) name: Option<String>,
    pub(super) address: Option<FarAddress>,
}

/// Each pair has the local address first.
#[derive(Default)]
struct TcpTable {
    addresses: FxHashMap<u64, [SocketAddr; 2]>,
    inodes: FxHashMap<[(IpAddr, u16); 2], u64>,
    listening_ports: FxHashSet<u16>,
}

/// An IPv6 socket shows an IPv4 peer as a mapped address.
fn plain(address: SocketAddr) -> (IpAddr, u16) {
    (address.ip().to_canonical(), address.port())
}

impl TcpTable {
    fn read(holder: Task) -> Self {
        let mut table = Self::default();
        let Ok(process) = Process::new(holder.tid.0 as i32) else { return table };
        for entry in [process.tcp(), process.tcp6()].into_iter().flatten().flatten() {
            let pair = [entry.local_address, entry.remote_address];
            table.addresses.insert(entry.inode, pair);
            table.inodes.entry(pair.map(plain)).or_insert(entry.inode);
            table.listening_ports.extend((pair[1].port() == 0).then(|| pair[0].port()));
        }
        table
    }
}

/// Reads the table of TCP connections at most once.
#[derive(Default)]
pub(super) struct Connections(Option<TcpTable>);

impl Connections {
    pub(super) fn far_end(&mut self, holder: Task, name: &str) -> Option<FarEnd> {
        let inode: u32 = name.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
        let name_of = |inode: u64| format!("socket:[{inode}]");
        let listening = |words| {
            Some(FarEnd { name: None, address: Some(FarAddress { words, duty: Duty::Accepting }) })
        };
        match unix_socket(inode) {
            Some(Unix::Connected(peer)) => {
                return Some(FarEnd { name: Some(name_of(peer.into())), address: None });
            }
            Some(Unix::Listening) => return listening("listening".to_owned()),
            None => {}
        }
        let table = self.0.get_or_insert_with(|| TcpTable::read(holder));
        let [local, remote] = *table.addresses.get(&inode.into())?;
        if remote.port() == 0 {
            return listening(format!("listening on {local}"));
        }
        let is_accepted = table.listening_ports.contains(&local.port());
        Some(FarEnd {
            name: table.inodes.get(&[remote, local].map(plain)).copied().map(name_of),
            address: Some(FarAddress {
                words: format!("to {remote}"),
                duty: if is_accepted { Duty::Accepted } else { Duty::Outgoing },
            }),
        })
    }
}

enum Unix {
    /// To the socket with this inode.
    Connected(u32),
    Listening,
}

fn unix_socket(inode: u32) -> Option<Unix> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    let (any_state, no_cookie) = ([0xff; 4], [0xff; 8]);
    let request: [&[u8]; 9] = [
        &40_u32.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_UNIX as u8, 0, 0, 0],
        &any_state,
        &inode.to_ne_bytes(),
        &SHOW_PEER.to_ne_bytes(),
        &no_cookie,
    ];
    rustix::net::send(&socket, &request.concat(), SendFlags::empty()).ok()?;
    let mut reply = [0; 128];
    rustix::net::recv(&socket, &mut reply[..], RecvFlags::DONTWAIT).ok()?;
    let half_word = |offset: usize| u16::from_ne_bytes([reply[offset], reply[offset + 1]]);
    if half_word(4) == SOCK_DIAG_BY_FAMILY && reply[STATE_OFFSET] == LISTENING {
        return Some(Unix::Listening);
    }
    // The peer, being the only attribute asked for, comes first.
    let has_peer =
        half_word(4) == SOCK_DIAG_BY_FAMILY && half_word(REPLY_HEADER_SIZE + 2) == PEER_ATTRIBUTE;
    reply[REPLY_HEADER_SIZE + 4..]
        .first_chunk()
        .copied()
        .map(u32::from_ne_bytes)
        .filter(|_| has_peer)
        .map(Unix::Connected)
}
