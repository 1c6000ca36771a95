//! URLs as people write them.

use lock_core::{Config, Error, millis, secs};
use lock_protocol::{Address, Login, Secret, Target, Tls, Topology, Url};

fn target(url: &str) -> Target {
    url.parse::<Url>()
        .unwrap_or_else(|error| panic!("{url}: {error}"))
        .target
}

fn server(url: &str) -> Topology<Login> {
    url.parse::<Url>().unwrap().server().unwrap()
}

fn tcp(host: &str, port: u16) -> Address {
    Address::Tcp(host.into(), port)
}

fn login(username: &str, password: &str, database: u16) -> Login {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Login {
        username: given(username),
        password: given(password).map(Secret),
        database,
        tls: None,
    }
}

fn single(address: Address, login: Login) -> Topology<Login> {
    Topology::Single { address, login }
}

#[test]
fn untidy_forms_mean_the_same() {
    let forms = [
        "redis://db:6379",
        "REDIS://DB/",
        " redis://db/0\r\n",
        "valkey://db/?",
        "redis://db?db=0&protocol=resp3",
    ];
    for url in forms {
        assert_eq!(
            server(url),
            single(tcp("db", 6379), Login::default()),
            "{url:?}"
        );
    }
    assert_eq!(target("MEMORY:///\n"), Target::Memory);
}

#[test]
fn logins_are_decoded() {
    assert_eq!(
        server("redis://a%40b:p%2F%3F%23+@[::1]:1/2"),
        single(tcp("::1", 1), login("a@b", "p/?#+", 2))
    );
    assert_eq!(
        server("redis://:p@s,s@db"),
        single(tcp("db", 6379), login("", "p@s,s", 0))
    );
    let socket = single(
        Address::Unix("/run/my redis.sock".into()),
        login("u", "p+", 3),
    );
    assert_eq!(
        server("redis+unix:///run/my%20redis.sock?db=3&user=u&pass=p+"),
        socket
    );
    assert_eq!(server("unix://u:p+@/run/my redis.sock?db=3"), socket);
}

#[test]
fn sentinel_and_cluster_take_lists() {
    let sentinel = Topology::Sentinel {
        sentinels: vec![tcp("a", 26379), tcp("b", 1)],
        name: "my main".into(),
        login: login("u", "p", 4),
        sentinel_login: login("", "s", 0),
    };
    assert_eq!(
        server("redis-sentinel://u:p@a, b:1/my%20main/4/?sentinel_password=s"),
        sentinel
    );
    let cluster = Topology::Cluster {
        seeds: vec![tcp("a", 1), tcp("b", 6379)],
        login: Login {
            tls: Some(Tls::default()),
            ..login("", "p", 0)
        },
    };
    assert_eq!(server("rediss-cluster://:p@a:1,b/"), cluster);
}

#[test]
fn a_quorum_shares_a_login_only_if_one_is_given() {
    let node = |host, password, database| single(tcp(host, 6379), login("", password, database));
    let shared = vec![node("a", "p", 2), node("b", "p", 2), node("c", "", 0)];
    assert_eq!(
        target("redlock://:p@a,b/2,redis://c"),
        Target::Quorum(shared)
    );
    let apart = vec![node("a", "p", 1), node("b", "q", 0), node("c", "", 3)];
    assert_eq!(target("redlock://:p@a/1,:q@b,c/3"), Target::Quorum(apart));
}

#[test]
fn every_scheme_takes_a_grace_that_wins_over_the_config() {
    let grace = |url: &str| {
        let config = Config::default().recovery_grace(secs(7));
        let url: Url = url.parse().unwrap();
        url.configure(config).recovery_grace
    };
    for url in [
        "memory://",
        "redis://db/2",
        "rediss://db",
        "redis+unix:///run/redis.sock",
        "redis-sentinel://a,b/main",
        "redis-cluster://a,b",
        "redlock://a,b,redis://c",
    ] {
        assert_eq!(grace(url), secs(7));
        for (text, wanted) in [
            ("0", secs(0)),
            ("5s", secs(5)),
            ("1.5m", secs(90)),
            ("500MS", millis(500)),
            ("1m%2030s&driver=fred", secs(90)),
        ] {
            let with_grace = format!("{url}?recovery_grace={text}");
            assert_eq!(grace(&with_grace), wanted, "{with_grace}");
            assert_eq!(target(&with_grace), target(url));
        }
    }
}

#[test]
fn a_mistake_is_named_and_no_password_is_repeated() {
    let mistakes = [
        ("db:6379", "no scheme"),
        ("http://:secret@db", "scheme"),
        ("redis://", "host"),
        ("redis://db:99999", "port"),
        ("redis://db/one", "database"),
        ("redis://db/1?db=2", "twice"),
        ("redis://a,b", "one host"),
        ("redis://u:secret/x@db", "percent-encode"),
        ("redis://u:12/secret@db", "percent-encode"),
        ("redis://u:12#secret@db", "percent-encode"),
        ("redis://u:12?secret@db", "percent-encode"),
        ("redis://db?tls_ca=secret", "parameter"),
        ("rediss://db?tls_ca=/no/such/file", "tls_ca"),
        ("redis+unix://run/redis.sock", "three slashes"),
        ("redis-sentinel://:secret@a,b", "name"),
        ("redis-cluster://a/1", "database 0"),
        ("redis-cluster://u:12,secret@a", "percent-encode"),
        ("redlock://", "no servers"),
        ("redlock://u:secret,x@a", "percent-encode"),
        ("redlock://a,,b", "host"),
        ("redlock://redis-cluster://a", "single servers"),
        ("redlocks://a,redis://b", "without TLS"),
        ("memory://name", "no host"),
        ("memory://?recovery_grace=5", "needs a unit"),
        ("memory://?recovery_grace", "empty"),
        ("memory://?recovery_grace=-1s", "negative"),
        ("redis://db?recovery_grace=5secret", "unit is unknown"),
        ("redis://db?recovery-grace=0", "`recovery_grace`"),
    ];
    for (url, hint) in mistakes {
        let Err(Error::Invalid(why)) = url.parse::<Url>() else {
            panic!("{url} was accepted")
        };
        assert!(
            why.contains(hint) && !why.contains("secret"),
            "{url}: {why}"
        );
    }
    assert!(!format!("{:?}", target("redis://:secret@db")).contains("secret"));
}
