//! `info`, `list` and `unlock`.

use distlock::prelude::*;
use lock_testkit::servers::Server;
use serde_json::Value;

use crate::support::Lab;

#[test]
fn info_shows_the_holder_and_the_waiters() {
    let lab = Lab::new();
    assert!(lab.run("distlock info $N").succeeded().contains("is free"));
    let mut holder = lab.hold("--label nightly $N");
    let fence = holder.rest_of_line();
    let _waiter = lab.start("exec distlock run $N -- true");
    lab.await_waiters(1);

    let table = lab.run("distlock info $N").succeeded();
    let (headings, row) = table.split_once('\n').unwrap();
    let cell = |heading| &row[headings.find(heading).unwrap()..];
    assert!(cell("NAME").starts_with(&lab.name), "{table}");
    assert!(
        cell("HOLDER").contains(&format!("pid {}", holder.pid())),
        "{table}"
    );
    assert!(
        cell("FENCE").starts_with(&fence) && cell("WAITERS").starts_with("1 "),
        "{table}"
    );
    assert_eq!(cell("LABEL"), "nightly\n");
    assert_eq!(lab.info()["holders"][0]["fence"], fence);
}

#[test]
fn other_peoples_text_stays_text() {
    let (lab, nasty) = (Lab::new(), "\x1b[2J\n\t\x7f\u{9b}\u{202e}é");
    lab.write("nasty", nasty);
    let _holder = lab.hold(r#"--label "$(cat nasty)" "$N$(cat nasty)""#);
    lab.server
        .send::<()>(&["SET", &format!("lock:{}", lab.name), nasty])
        .unwrap();

    let json: Value =
        serde_json::from_str(&lab.run("distlock list --json $N").succeeded()).unwrap();
    assert_eq!(json[1]["holders"][0]["label"], nasty);
    for (line, lines) in [
        ("list $N", 3),
        ("list --json $N", 1),
        ("info $N", 2),
        (r#"run -n "$N$(cat nasty)" -- true"#, 1),
        (r#"unlock --force "$N$(cat nasty)""#, 1),
    ] {
        let output = lab.run(&format!("distlock {line} 2>&1")).stdout;
        let is_plain = |c| matches!(c, ' '..='~' | '\n' | 'é');
        assert!(
            output.chars().all(is_plain) && output.contains('é'),
            "{output:?}"
        );
        assert_eq!(output.lines().count(), lines, "{output}");
    }
}

#[test]
fn a_long_list_is_whole_and_sorted_and_a_closed_pipe_ends_it_quietly() {
    let lab = Lab::on(Server::start());
    let fill = "for i = 1, 2500 do redis.call('set', string.format('lock:%04d', i), 'plain') end";
    lab.server.send::<()>(&["EVAL", fill, "0"]).unwrap();
    let names: Vec<_> = (1..=2500).map(|index| format!("{index:04}")).collect();

    let table = lab.run("distlock list").succeeded();
    assert!(table.lines().skip(1).map(|row| &row[..4]).eq(&names));
    let json: Vec<Value> =
        serde_json::from_str(&lab.run("distlock list --json").succeeded()).unwrap();
    assert!(json.iter().map(|lock| &lock["name"]).eq(&names));
    for command in ["list", "list --watch --json 0001"] {
        let line = format!(
            "{{ distlock {command}; echo $? > status; }} | head -n 1 > /dev/null; cat status"
        );
        assert_eq!(lab.run(&line).succeeded(), "0\n");
    }
}

#[test]
fn an_empty_list_prints_no_rows() {
    let lab = Lab::new();
    assert_eq!(lab.run("distlock list $N").ended(0, "no locks").stdout, "");
    assert_eq!(lab.run("distlock list --json $N").succeeded(), "[]\n");
}

#[test]
fn unlock_says_whose_lock_it_broke() {
    let lab = Lab::new();
    let holder = lab.hold("--label nightly $N");
    lab.run("distlock unlock $N").ended(2, "--force");
    let report = lab.run("distlock unlock --force $N").succeeded();
    assert!(
        report.contains(&format!("pid {} (nightly)", holder.pid())),
        "{report}"
    );
    holder.finish().ended(74, "was lost");
    assert!(
        lab.run("distlock unlock --force $N")
            .succeeded()
            .contains("was not held")
    );
}

#[test]
fn unlock_refuses_a_key_that_is_no_lock() {
    let lab = Lab::new();
    let cart = format!("cart:{}", lab.name);
    lab.server.call::<()>(&format!("HSET {cart} apples 3"));
    lab.run(&format!("distlock --prefix '' unlock --force {cart}"))
        .ended(69, "is no lock");
    assert_eq!(lab.server.call::<u32>(&format!("HGET {cart} apples")), 3);
}

/// Only the library makes these.
#[tokio::test]
async fn a_reservation_and_a_ticket_are_shown_as_such() {
    let lab = Lab::new();
    let locks = distlock::connect(&lab.url).await.unwrap();
    let [reserved, passed] = ["reserved", "passed"].map(|end| format!("{}-{end}", lab.name));
    let guard = locks
        .lock(&reserved)
        .hold_at_least(secs(600))
        .await
        .unwrap();
    guard.unlock().await.unwrap();
    let guard = locks.lock(&passed).lease(secs(600)).await.unwrap();
    let _ticket = guard.into_ticket().await.unwrap();

    for (name, words) in [(reserved, "a reservation of "), (passed, "a ticket of ")] {
        for look in ["info", "list", "unlock --force"] {
            let output = lab.run(&format!("distlock {look} {name}")).succeeded();
            let pid = format!("pid {} ", std::process::id());
            assert!(output.contains(words) && output.contains(&pid), "{output}");
        }
    }
}
