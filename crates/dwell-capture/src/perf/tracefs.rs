//! The ids and field positions of tracepoints, which differ between kernels.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const UPROBES: &str = "../uprobe_events";
/// The kernel gives the first pid namespace this fixed inode number.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WakingLayout {
    pub(crate) id: u64,
    pub(crate) flags: usize,
    pub(crate) woken: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SyscallLayout {
    pub(crate) enter_id: u64,
    pub(crate) number: usize,
    pub(crate) arguments: usize,
    pub(crate) exit_id: u64,
    pub(crate) result: usize,
}

pub(crate) struct Tracefs(OwnedFd);

impl Tracefs {
    /// Where tracefs is not mounted, uses a mount of its own that is attached nowhere.
    pub(crate) fn open() -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mounted = MOUNT_POINTS
            .iter()
            .find_map(|root| rustix::fs::open(format!("{root}/events"), flags, Mode::empty()).ok());
        if let Some(events) = mounted {
            return Ok(Self(events));
        }
        let context = rustix::mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_create(&context)?;
        let root = rustix::mount::fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::empty(),
        )?;
        Ok(Self(rustix::fs::openat(&root, "events", flags, Mode::empty())?))
    }

    pub(crate) fn waking(&self) -> io::Result<WakingLayout> {
        if std::fs::metadata("/proc/self/ns/pid")
            .is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
        {
            return Err(io::Error::other("tracepoints do not use this pid namespace's thread ids"));
        }
        let format = self.format("sched/sched_waking")?;
        Ok(WakingLayout {
            id: format.id()?,
            flags: format.offset("common_flags")?,
            woken: format.offset("pid")?,
        })
    }

    pub(crate) fn syscalls(&self) -> io::Result<SyscallLayout> {
        let (enter, exit) =
            (self.format("raw_syscalls/sys_enter")?, self.format("raw_syscalls/sys_exit")?);
        Ok(SyscallLayout {
            enter_id: enter.id()?,
            number: enter.offset("id")?,
            arguments: enter.offset("args[6]")?,
            exit_id: exit.id()?,
            result: exit.offset("ret")?,
        })
    }

    pub(crate) fn id(&self, tracepoint: &str) -> io::Result<u64> {
        self.format(tracepoint)?.id()
    }

    /// Their names, as `GROUP/EVENT`.
    pub(crate) fn uprobes(&self) -> io::Result<Vec<String>> {
        let definitions = io::read_to_string(self.file(UPROBES, OFlags::RDONLY)?)?;
        Ok(definitions
            .lines()
            .filter_map(|line| Some(line.split_once(':')?.1.split(' ').next()?.to_owned()))
            .collect())
    }

    /// Adds or removes one. Opening the file to truncate it would remove everybody's.
    pub(crate) fn change_uprobes(&self, command: &str) -> io::Result<()> {
        self.file(UPROBES, OFlags::WRONLY | OFlags::APPEND)?
            .write_all(format!("{command}\n").as_bytes())
    }

    fn format(&self, tracepoint: &str) -> io::Result<Format> {
        io::read_to_string(self.file(&format!("{tracepoint}/format"), OFlags::RDONLY)?).map(Format)
    }

    fn file(&self, path: &str, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

struct Format(String);

impl Format {
    fn id(&self) -> io::Result<u64> {
        let id = self.0.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        id.ok_or_else(|| io::Error::other("a tracepoint's format has no id"))
    }

    fn offset(&self, field: &str) -> io::Result<usize> {
        let offset = self.0.lines().find_map(|line| {
            let (declaration, rest) = line.split_once(";\toffset:")?;
            rest.split_once(';')?
                .0
                .parse()
                .ok()
                .filter(|_| declaration.rsplit(' ').next() == Some(field))
        });
        offset.ok_or_else(|| io::Error::other(format!("a tracepoint lacks the field {field}")))
    }
}

#[cfg(test)]
mod tests {
    use super::Format;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let format = Format(
            "name: sched_waking\nID: 314\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
             \tfield:__data_loc char[] comm;\toffset:8;\tsize:4;\tsigned:0;\n\
             \tfield:pid_t pid;\toffset:12;\tsize:4;\tsigned:1;\n"
                .into(),
        );
        assert_eq!((format.id().unwrap(), format.offset("pid").unwrap()), (314, 12));
        assert!(format.offset("prio").is_err());
    }
}
