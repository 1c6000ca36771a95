//! Old and new programs on one deployment.

use std::ops::Deref;
use std::path::Path;

use distlock::Config;
use lock_testkit::servers::Server;

use crate::support::{Lab, Outcome, Proxy};

/// The command of release 0.1.
pub const OLD: &str = "./old";
/// The command under test.
pub const NEW: &str = "distlock";

/// A lab whose lines can also run [`OLD`] and `./old-ticket`.
pub struct Fleet {
    lab: Lab,
    _proxy: Option<Proxy>,
}

impl Fleet {
    /// One server that release 0.1 has been using.
    pub fn upgrading() -> Self {
        let fleet = Self::unused();
        fleet.use_for_a_grace();
        fleet
    }

    /// Release 0.1 takes a server that has lost everything for a new one. So its record vouches for
    /// the server only once it is a grace old, as it is in any real upgrade.
    pub fn use_for_a_grace(&self) {
        self.fence(OLD);
        std::thread::sleep(Config::default().recovery_grace);
    }

    /// One blank server. It is behind a proxy, since a local server's pause may be over unseen.
    pub fn unused() -> Self {
        let lab = Lab::on(Server::start());
        let proxy = Proxy::before(&lab.server);
        Self::with(lab, proxy.url(), Some(proxy))
    }

    /// The deployment at `url`.
    pub fn at(url: String) -> Self {
        Self::with(Lab::new(), url, None)
    }

    fn with(mut lab: Lab, url: String, proxy: Option<Proxy>) -> Self {
        lab.url = url;
        for name in ["old", "old-ticket"] {
            let program = Path::new(env!("CARGO_TARGET_TMPDIR"))
                .join("release-0.1")
                .join(name);
            assert!(
                program.exists(),
                "{program:?} is missing; run scripts/build-0.1, as scripts/test does"
            );
            std::os::unix::fs::symlink(program, lab.folder.path().join(name)).unwrap();
        }
        Self { lab, _proxy: proxy }
    }

    /// One try, which waits for neither a holder nor a pause. `options` end with the name.
    pub fn try_run(&self, program: &str, options: &str) -> Outcome {
        self.run(&format!(
            "{program} run --wait 0 {options} -- printenv DISTLOCK_FENCE"
        ))
    }

    /// Checks that `program` finds the lock busy, and not the server paused.
    #[track_caller]
    pub fn stays_out(&self, program: &str, options: &str) {
        assert_eq!(
            self.try_run(program, options).ended(75, "is busy").stdout,
            ""
        );
    }

    /// Takes and releases `$N` at the first try, and returns the fence.
    #[track_caller]
    pub fn fence(&self, program: &str) -> u64 {
        self.try_run(program, "$N")
            .succeeded()
            .trim()
            .parse()
            .unwrap()
    }

    /// Has the programs take turns, and checks that each fence is above `last` and those before it.
    #[track_caller]
    pub fn fences_rise(&self, mut last: u64, programs: &[&str]) -> u64 {
        for program in programs {
            let fence = self.fence(program);
            assert!(fence > last, "{program} got {fence} after {last}");
            last = fence;
        }
        last
    }

    /// Checks that a holder of `first` keeps `second` out, and that `second` gets in after it.
    pub fn excludes(&self, first: &str, second: &str) {
        let mut holder = self.hold_with(first, "$N");
        let fence: u64 = holder.rest_of_line().parse().unwrap();
        let waiter = self.start(&format!("{second} run $N -- printenv DISTLOCK_FENCE"));
        for options in ["$N", "--shared $N", "--permits 2 $N"] {
            self.stays_out(second, options);
        }
        holder.finish().succeeded();
        let next: u64 = waiter.finish().succeeded().trim().parse().unwrap();
        assert!(next > fence, "{second} got {next} after {fence}");
    }

    /// Checks that old and new holders of permits count against one limit.
    pub fn share_permits(&self, old_holders: usize) {
        let options = format!("--permits {} $N", old_holders + 1);
        let mut old: Vec<_> = (0..old_holders)
            .map(|_| self.hold_with(OLD, &options))
            .collect();
        let first = self.hold_with(NEW, &format!("--wait 5s {options}"));
        let is_full = || [OLD, NEW].map(|program| self.stays_out(program, &options));
        is_full();

        old.pop().unwrap().finish().succeeded();
        let second = self.hold_with(NEW, &format!("--wait 5s {options}"));
        is_full();

        first.finish().succeeded();
        old.push(self.hold_with(OLD, &format!("--wait 5s {options}")));
        is_full();
        for holder in old.into_iter().chain([second]) {
            holder.finish().succeeded();
        }
        self.fence(NEW);
    }
}

impl Deref for Fleet {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}
