use std::time::Duration;

use lock_core::store::{
    About, Approach, Fence, Name, Op, Origin, Outcome, Period, Request, Reservation, Stake, Token,
};
use lock_core::time::Moment;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::connection::Reply;
use crate::keys::{Keys, RecordKey};

const SEED: u64 = 1;
const ID: u64 = 7;

fn request(name: &str, tag: u64, op: Op) -> Request {
    Request {
        name: Name::new(name).unwrap(),
        token: Token {
            client: 1,
            serial: tag,
        },
        sent: Moment::START,
        tag,
        op,
    }
}

fn acquire() -> Op {
    let about = About {
        count: 1,
        thread: "".into(),
        label: None,
    };
    Op::Acquire {
        lease: lock_core::secs(1),
        approach: Approach::Queue,
        stake: Stake {
            access: lock_core::Access::Permits { count: 1, of: 2 },
            seats: None,
            about,
            reservation: None,
        },
        ballot: None,
    }
}

/// The start of a reply, up to the operations that it mentions.
fn head(id: u64, quick_fence: u64) -> Vec<u8> {
    let numbers = [0, quick_fence, quick_fence].map(u64::to_be_bytes);
    [&id.to_be_bytes(), &b"="[..], numbers.as_flattened(), &[0]].concat()
}

fn decode(reply: &[u8], id: u64, call: &Call) -> Option<Decoded> {
    let header = CallHeader {
        id,
        expected: Expected::Nothing,
        epoch: None,
        is_voter: true,
        is_indexed: false,
        is_refusing: false,
        has_predecessor: false,
        not_after: Duration::ZERO,
    };
    super::decode(reply, call, &header, Duration::ZERO)
}

#[test]
fn every_name_in_the_scripts_is_filled_in() {
    for script in [&CALL_SCRIPT, &RECORD_SCRIPT, &INSTALL_SCRIPT, &SWEEP_SCRIPT] {
        let mut rests = script.split('$').skip(1);
        let name = rests.find(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()));
        assert_eq!(name.and_then(|rest| rest.lines().next()), None);
    }
}

#[test]
fn any_text_in_a_claim_comes_back_as_it_was() {
    let text = "a label=b\n%20 count=9 é";
    let origin = Origin {
        host: text.into(),
        address: String::new(),
        pid: 1,
    };
    let period = Period {
        number: 7,
        length: lock_core::secs(60),
    };
    let stake = Stake {
        access: lock_core::Access::Permits { count: 2, of: 9999 },
        seats: Some([0, 9998].into()),
        about: About {
            count: 3,
            thread: text.into(),
            label: Some(text.into()),
        },
        reservation: Reservation::of(Duration::ZERO, Some(period)),
    };
    let mut claim = Vec::new();
    value::put_claim(&stake, &value::origin(&origin), &mut claim);
    assert_eq!(
        decode_claim(str::from_utf8(&claim).unwrap()),
        Some((origin, stake))
    );
}

#[test]
fn a_reply_to_another_call_is_not_believed() {
    let call = Call::new(RecordKey::Whole, vec![request("a", 1, acquire())]);
    let Some(Decoded::Answers(answers)) = decode(&head(ID, 5), ID, &call) else {
        panic!("its own reply was refused")
    };
    assert_eq!(answers.outcomes, [Outcome::Granted(Fence(5))]);
    assert!(decode(&head(ID + 1, 5), ID, &call).is_none());
    assert!(decode(&ID.to_be_bytes(), ID, &call).is_none());
}

#[test]
fn the_requests_for_one_name_keep_their_order() {
    let ops = [
        ("a", acquire()),
        ("a", Op::Release(None)),
        ("b", Op::Inspect),
        ("b", Op::Release(None)),
        ("c", Op::Release(None)),
    ];
    let requests = ops
        .into_iter()
        .zip(0..)
        .map(|((name, op), tag)| request(name, tag, op));
    let call = Call::new(RecordKey::Whole, requests.collect());
    assert_eq!(
        call.requests
            .iter()
            .map(|request| request.tag)
            .collect::<Vec<_>>(),
        [4, 0, 1, 2, 3]
    );
    assert!(call.is_quick(1) && !call.is_quick(2));
}

#[test]
fn no_bytes_make_a_decoder_panic() {
    println!("seed {SEED}");
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(SEED),
        cases: 2000,
        failure_persistence: None,
        ..Config::default()
    });
    // Mostly small bytes, which pass for lengths and codes.
    let bytes = prop::collection::vec(
        prop_oneof![4 => Just(0), 2 => 0..9u8, 1 => any::<u8>()],
        0..120,
    );
    let check = |(bytes, code): (Vec<u8>, u8)| {
        for op in [acquire(), Op::Release(None), Op::Inspect] {
            let call = Call::new(RecordKey::Whole, vec![request("a", 1, op)]);
            let mentioned = [&head(ID, 5)[..], &[0, 1, code], &bytes].concat();
            for reply in [&bytes, &mentioned] {
                if let Some(Decoded::Answers(answers)) = decode(reply, ID, &call) {
                    prop_assert_eq!(answers.outcomes.len(), 1);
                }
            }
        }
        for kind in [&b"granted "[..], b"r"] {
            decode_notice(&[kind, &bytes[..]].concat(), &Keys::new(""));
        }
        for head in [b"\xFFDL\x01x", b"\xFFDL\x01p", b"\xFFDR\x01\0"] {
            let value = [head, &bytes[..]].concat();
            let _ = (v1::decode_hold(&value), v1::decode_record(&value));
        }
        // The same bytes in the middle of texts that are otherwise right.
        let damage = |text: &[u8]| {
            let (start, end) = text.split_at(usize::from(code) * text.len() / 12);
            [start, &bytes[..bytes.len().min(3)], end].concat()
        };
        let hold = format!(
            "{HEAD}{:032} live 1 2 3 4 5 permits 1/2:0001 host= address= pid=1 thread= count=1",
            0
        );
        value::Hold::decode(&damage(hold.as_bytes()));
        let mut record = Vec::new();
        record::put_head(Stamp::default(), Fence(1), &mut record);
        let text = Reply::Bytes(damage(&record).into());
        let items = [
            Reply::Integer(1),
            Reply::Integer(2),
            text.clone(),
            Reply::Integer(-1),
            text,
        ];
        RecordReading::decode(RecordKey::Whole, &Reply::Array(items.into()), None);
        Ok(())
    };
    runner.run(&(bytes, 0..12u8), check).unwrap();
}
