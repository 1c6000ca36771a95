//! `--shared` and `--permits`.

use crate::support::Lab;

#[test]
fn readers_share_and_exclude_a_writer() {
    let lab = Lab::new();
    let readers = [(); 2].map(|()| lab.hold("--shared $N"));
    lab.run("distlock run -n $N -- true")
        .ended(75, "and 1 more");
    assert_eq!(
        lab.run("distlock info $N")
            .succeeded()
            .matches(" shared ")
            .count(),
        2
    );
    for reader in readers {
        reader.finish().succeeded();
    }
    let _writer = lab.hold("$N");
    lab.run("distlock run -n --shared $N -- true")
        .ended(75, "busy");
}

#[test]
fn permits_admit_that_many() {
    let lab = Lab::new();
    let [first, _second] = [(); 2].map(|()| lab.hold("--permits 2 $N"));
    lab.run("distlock run -n --permits 2 $N -- true")
        .ended(75, "busy");
    lab.run("distlock run -n --permits 3 $N -- true")
        .ended(2, "must agree");
    lab.run("distlock run -n --permits 0 $N -- true")
        .ended(2, "permits");
    assert!(lab.run("distlock list $N").succeeded().contains("1 of 2"));
    first.finish().succeeded();
    lab.run("distlock run -n --permits 2 $N -- true")
        .succeeded();
}

#[test]
fn unlock_with_a_fence_breaks_only_that_hold() {
    let lab = Lab::new();
    let [mut victim, bystander] = [(); 2].map(|()| lab.hold("--shared $N"));
    let unlock = format!(
        "distlock unlock --force $N --fence {}",
        victim.rest_of_line()
    );
    let report = lab.run(&unlock).succeeded();
    assert!(
        report.contains(&format!("pid {} ", victim.pid())),
        "{report}"
    );
    assert_eq!(report.lines().count(), 1, "{report}");
    lab.run(&unlock).ended(1, "nothing was broken");
    victim.finish().ended(74, "was lost");
    bystander.finish().succeeded();
}
