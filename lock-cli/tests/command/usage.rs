//! What a new user gets wrong.

use lock_testkit::servers::Server;

use crate::support::Lab;

const SUBCOMMANDS: [&str; 5] = [
    "run $N -- true",
    "info $N",
    "list",
    "unlock --force $N",
    "doctor",
];

#[test]
fn there_is_no_default_server() {
    let lab = Lab::new();
    for subcommand in SUBCOMMANDS {
        lab.run(&format!("unset DISTLOCK_URL; distlock {subcommand}"))
            .ended(2, "DISTLOCK_URL");
    }
    lab.run("DISTLOCK_URL= distlock list")
        .ended(2, "DISTLOCK_URL");
}

#[test]
fn an_invalid_value_is_status_2_with_its_cause() {
    let lab = Lab::new();
    for (arguments, cause) in [
        ("run $N", "<COMMAND>"),
        ("run $N echo ran", "-- <COMMAND>"),
        ("run '' -- true", "a lock name takes"),
        ("run --wait 5 $N -- true", "needs a unit"),
        ("run --wait -5s $N -- true", "negative"),
        ("run --lease 1ms $N -- true", "from 10 ms to 30 days"),
        ("run -n --wait 1s $N -- true", "cannot be used with"),
        ("list --url $SERVER --recovery-grace 2d", "recovery grace"),
        ("doctor --url $SERVER --recovery-grace 2d", "recovery grace"),
        ("doctor --url $SERVER?recovery_grace=2d", "recovery grace"),
        ("list --url $SERVER?recovery_grace=5", "needs a unit"),
        ("list --slot-per-batch", "unexpected argument"),
        ("list --url ${DISTLOCK_URL#*//}", "no scheme"),
    ] {
        lab.run(&format!("distlock {arguments}")).ended(2, cause);
    }
}

#[test]
fn the_grace_of_the_option_must_agree_with_that_of_the_url() {
    let lab = Lab::new();
    for subcommand in SUBCOMMANDS {
        lab.run(&format!("distlock --recovery-grace 5s {subcommand}"))
            .ended(2, "the URL's `recovery_grace`");
    }
    lab.run("distlock info --url $SERVER?recovery_grace=1.5m --recovery-grace 90s $N")
        .succeeded();
}

#[test]
fn nothing_is_run_under_a_lock_in_memory() {
    let outcome = Lab::new().run("distlock run --url memory:// $N -- echo ran");
    assert_eq!(outcome.ended(2, "excludes nobody").stdout, "");
}

#[test]
fn untidy_values_work_like_clean_ones() {
    let lab = Lab::new();
    let url = format!("REDIS://{}/?Recovery_Grace=0MS\n", lab.server.address());
    let options = "--lease 1.5m --wait 99999999999y --recovery-grace ' 0S'";
    lab.run(&format!("distlock --url '{url}' run {options} $N -- true"))
        .succeeded();
}

#[test]
fn a_server_that_is_down_is_status_69() {
    let lab = Lab::on(Server::start());
    lab.server.crash();
    for subcommand in SUBCOMMANDS {
        let output = lab
            .run(&format!("distlock {subcommand} 2>&1"))
            .ended(69, "")
            .stdout;
        assert!(
            output.contains(&lab.server.address().to_string()),
            "{output}"
        );
    }
}

#[test]
fn no_output_shows_a_password() {
    let lab = Lab::on(Server::start_with("requirepass right"));
    let url = format!("redis://:hunter2@{}", lab.server.address());
    let refused = SUBCOMMANDS.map(|subcommand| (subcommand, 69));
    let others = [
        ("list --url $DISTLOCK_URL?driver=fred", 69),
        ("--help", 0),
        ("run --help", 0),
        ("completions bash", 0),
        ("$DISTLOCK_URL", 2),
        ("info $N $DISTLOCK_URL", 2),
        ("info $N $DISTLOCK_URL$(printf '\\377')", 2),
        ("run --wait $DISTLOCK_URL $N -- true", 2),
        ("list --json=$DISTLOCK_URL", 2),
        ("list --url $DISTLOCK_URL/x", 2),
    ];
    for (arguments, status) in refused.into_iter().chain(others) {
        let outcome = lab.run(&format!("DISTLOCK_URL={url}; distlock {arguments} 2>&1"));
        let output = outcome.ended(status, "").stdout;
        assert!(
            !output.is_empty() && !output.contains("hunter2"),
            "{output}"
        );
    }
}

#[test]
fn an_evicting_server_is_refused_with_the_option_that_accepts_it() {
    let lab = Lab::on(Server::start_with(
        "maxmemory 100mb\nmaxmemory-policy allkeys-lru",
    ));
    lab.run("distlock run $N -- true")
        .ended(69, "--allow-eviction");
    lab.run("distlock run --allow-eviction $N -- true")
        .succeeded();
}

#[test]
fn a_login_without_info_is_refused_with_the_fix_and_the_option_that_accepts_it() {
    let lab = Lab::on(Server::start()).with_default_grace();
    lab.server.call::<()>("ACL SETUSER default -@dangerous");
    let refused = lab.run("distlock run $N -- echo ran").ended(69, "+info");
    assert_eq!(refused.ended(69, "--allow-unverified").stdout, "");
    lab.run("distlock run --allow-unverified --recovery-grace 0 $N -- true")
        .succeeded();
    lab.run("distlock info $N").succeeded();
}

#[test]
fn completions_need_no_server() {
    let lab = Lab::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = lab
            .run(&format!("DISTLOCK_URL= distlock completions {shell}"))
            .succeeded();
        assert!(script.contains("once-per"), "{shell}");
    }
}
