//! Asks a ClamAV daemon about each file, over one connection. No clear answer holds the file.

use std::{
    io::{self, ErrorKind, Read},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use sandweir_model::{Finding, FindingKind, shown};

use crate::{
    archive::Source,
    findings::{excerpt, finding},
};

const GREETING_TIME: Duration = Duration::from_secs(5);
const FILE_TIME: Duration = Duration::from_secs(120);
/// How long a daemon that let a time limit pass is left alone.
const REST_TIME: Duration = Duration::from_secs(600);
const MAX_REPLY: usize = 1024;
const CHUNK: u64 = 64 * 1024;

pub(crate) struct Clamd {
    socket: PathBuf,
    state: Mutex<State>,
    answered: AtomicBool,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    silent_since: Option<Instant>,
}

enum Failure {
    Content(io::Error),
    Daemon(io::Error),
}

impl Clamd {
    pub fn new(socket: &Path) -> Self {
        Self {
            socket: socket.into(),
            state: Mutex::default(),
            answered: AtomicBool::new(false),
        }
    }

    pub fn has_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    pub fn scan(&self, content: &mut dyn Source) -> io::Result<Option<Finding>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state
            .silent_since
            .is_some_and(|since| since.elapsed() < REST_TIME)
        {
            return Ok(self.unscanned("did not answer in time"));
        }
        match self.ask(&mut state, content) {
            Ok(reply) => Ok(self.judge(&reply)),
            Err(Failure::Content(error)) => Err(error),
            Err(Failure::Daemon(error)) if is_timeout(&error) => {
                state.silent_since = Some(Instant::now());
                Ok(self.unscanned("did not answer in time"))
            }
            Err(Failure::Daemon(error)) => Ok(self.unscanned(&format!("gave no answer ({error})"))),
        }
    }

    fn ask(&self, state: &mut State, content: &mut dyn Source) -> Result<String, Failure> {
        loop {
            let kept = state.connection.take();
            let is_kept = kept.is_some();
            let opened = kept.map_or_else(|| Connection::open(&self.socket), Ok);
            let mut connection = opened.map_err(Failure::Daemon)?;
            match connection.stream(content) {
                // The daemon closes a connection that has been idle.
                Err(Failure::Daemon(error)) if is_kept && !is_timeout(&error) => {}
                Err(failure) => return Err(failure),
                Ok(reply) => {
                    state.connection = (!reply.ends_with("ERROR")).then_some(connection);
                    return Ok(reply);
                }
            }
        }
    }

    fn judge(&self, reply: &str) -> Option<Finding> {
        let result = reply.strip_prefix("stream: ");
        let found = match (result, result.and_then(|text| text.strip_suffix(" FOUND"))) {
            (Some("OK"), _) => None,
            (_, Some(name)) if !name.starts_with("Heuristics.Limits.Exceeded") => {
                let detail = format!("clamd found {}", excerpt(name.as_bytes()));
                Some(finding(FindingKind::Malware, detail))
            }
            _ => return self.unscanned(&format!("answered \"{}\"", excerpt(reply.as_bytes()))),
        };
        self.answered.store(true, Ordering::Relaxed);
        found
    }

    fn unscanned(&self, why: &str) -> Option<Finding> {
        let detail = format!(
            "not scanned for malware: clamd at {} {why}",
            shown(&self.socket)
        );
        Some(finding(FindingKind::Unscanned, detail))
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

/// An `IDSESSION`, in which each reply starts with the number of its command.
struct Connection {
    socket: UnixStream,
    replies: u64,
    deadline: Instant,
}

impl Connection {
    fn open(path: &Path) -> io::Result<Self> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = UnixStream::from(net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?);
        // This also bounds `connect`, which waits while the daemon's backlog is full.
        socket.set_write_timeout(Some(GREETING_TIME))?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        let mut connection = Self {
            socket,
            replies: 0,
            deadline: Instant::now() + GREETING_TIME,
        };
        connection.send(b"zIDSESSION\0zPING\0")?;
        match connection.reply()?.as_str() {
            "PONG" => Ok(connection),
            _ => Err(io::Error::other("it does not speak clamd's protocol")),
        }
    }

    fn stream(&mut self, content: &mut dyn Source) -> Result<String, Failure> {
        self.deadline = Instant::now() + FILE_TIME;
        content.rewind().map_err(Failure::Content)?;
        self.send(b"zINSTREAM\0").map_err(Failure::Daemon)?;
        let mut chunk = Vec::with_capacity(CHUNK as usize);
        loop {
            chunk.clear();
            (content.take(CHUNK).read_to_end(&mut chunk)).map_err(Failure::Content)?;
            let length = (chunk.len() as u32).to_be_bytes();
            if let Err(error) = self.send(&length).and_then(|()| self.send(&chunk)) {
                // Past its size limit the daemon says so and hangs up.
                let refusal = self.reply().ok().filter(|reply| reply.ends_with("ERROR"));
                return refusal.ok_or(Failure::Daemon(error));
            }
            if chunk.is_empty() {
                return self.reply().map_err(Failure::Daemon);
            }
        }
    }

    fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.socket.set_write_timeout(Some(self.time_left()?))?;
            match net::send(&self.socket, bytes, SendFlags::NOSIGNAL) {
                Ok(count) => bytes = bytes.get(count..).unwrap_or_default(),
                Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn reply(&mut self) -> io::Result<String> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 256]);
        while !bytes.contains(&0) && bytes.len() <= MAX_REPLY {
            self.socket.set_read_timeout(Some(self.time_left()?))?;
            match self.socket.read(&mut buffer) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(count) => bytes.extend(buffer.iter().take(count)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.replies += 1;
        let text = String::from_utf8_lossy(&bytes);
        (text.split_once('\0'))
            .and_then(|(reply, _)| reply.strip_prefix(&format!("{}: ", self.replies)))
            .map(String::from)
            .ok_or_else(|| io::Error::other("its reply is not to this request"))
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.checked_duration_since(Instant::now());
        (left.filter(|left| !left.is_zero())).ok_or(ErrorKind::TimedOut.into())
    }
}
