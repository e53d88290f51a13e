//! Everything that a diagnosis rests on, read from the host.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process,
};

use sandweir_engine::{Error, Result, Settings};
use sandweir_jail::{
    LANDLOCK_NEEDED, Owner,
    cgroup::{Parent, Unavailable},
};
use sandweir_model::{Layer, shown};
use sandweir_sandbox::Machine;

use super::{
    namespaces,
    trials::{self, Trials},
};

#[derive(Debug)]
pub struct Facts {
    pub caller: Owner,
    pub is_host_root: bool,
    /// This process, and the shell that started it.
    pub pids: Vec<u32>,
    pub binary: PathBuf,
    pub kernel: String,
    pub in_container: bool,
    pub has_systemd: bool,
    /// Whether a bus is installed for this user's systemd.
    pub has_bus: bool,
    /// Those that bear on namespaces and that this kernel has.
    pub sysctls: BTreeMap<&'static str, i64>,
    pub landlock: u32,
    pub tmpfs_has_user_attributes: bool,
    pub cgroups: std::result::Result<Parent, Unavailable>,
    /// Under v2, from the top down to the cgroup that could not be used.
    pub lineage: Vec<Ancestor>,
    pub state: std::result::Result<PathBuf, String>,
    /// The file, if there is one, and its warnings.
    pub policy: std::result::Result<(Option<PathBuf>, Vec<String>), String>,
    pub trials: Trials,
}

#[derive(Debug)]
pub struct Ancestor {
    pub folder: PathBuf,
    pub controllers: String,
    /// The top of a container's view is not the hierarchy's own root.
    pub is_root: bool,
}

impl Facts {
    pub fn gather(settings: &Settings) -> Result<Self> {
        let machine = Machine::read()?;
        let binary = env::current_exe().map_err(Error::doing("find this program's file"))?;
        let state = sandweir_engine::open(settings).map(|(store, _)| store.folder().path().into());
        let state: std::result::Result<PathBuf, _> = state.map_err(|error| error.to_string());
        let policy = settings.load_policy().map_err(|error| error.to_string());
        let landlock = sandweir_jail::landlock_version();
        let cgroups = Parent::find(&machine.mounts);
        let missing = [
            (landlock < LANDLOCK_NEEDED).then_some(Layer::Landlock),
            cgroups.is_err().then_some(Layer::Cgroup),
        ];
        let missing: Vec<_> = missing.into_iter().flatten().collect();
        let exists = |path| Path::new(path).exists();
        let marks = [
            "/.dockerenv",
            "/run/.containerenv",
            "/run/systemd/container",
        ];
        Ok(Self {
            caller: machine.caller,
            is_host_root: machine.is_host_root,
            pids: vec![process::id(), std::os::unix::process::parent_id()],
            kernel: shown(&*rustix::system::uname().release().to_string_lossy()).to_string(),
            in_container: marks.into_iter().any(exists)
                || env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            has_systemd: exists("/run/systemd/system"),
            has_bus: exists(match machine.caller.uid {
                0 => "/lib/systemd/system/dbus.socket",
                _ => "/usr/lib/systemd/user/dbus.socket",
            }),
            sysctls: namespaces::sysctl_names().filter_map(sysctl).collect(),
            landlock,
            tmpfs_has_user_attributes: sandweir_jail::tmpfs_has_user_attributes(),
            lineage: match &cgroups {
                Err(Unavailable::NotDelegatedV2(own, _) | Unavailable::NoController(_, own)) => {
                    lineage(own)
                }
                _ => Vec::new(),
            },
            trials: trials::conduct(&binary, state.as_deref().ok(), &missing)?,
            policy: policy.map(|it| (it.path().map(Into::into), it.warnings().to_vec())),
            binary,
            cgroups,
            state,
        })
    }
}

fn sysctl(name: &'static str) -> Option<(&'static str, i64)> {
    let text = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()?;
    Some((name, text.trim().parse().ok()?))
}

fn lineage(own: &Path) -> Vec<Ancestor> {
    let ancestor = |folder: &Path| {
        Some(Ancestor {
            folder: folder.into(),
            controllers: fs::read_to_string(folder.join("cgroup.controllers")).ok()?,
            is_root: !folder.join("cgroup.type").exists(),
        })
    };
    let mut lineage: Vec<_> = own.ancestors().map_while(ancestor).collect();
    lineage.reverse();
    lineage
}
