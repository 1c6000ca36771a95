use lock_core::store::{Approach, Fence, Name, Op, Outcome, Request, Stake, Token};
use lock_core::time::Moment;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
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
    let about = lock_core::store::About {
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
        },
        ballot: None,
    }
}

/// The start of a reply, up to the operations that it mentions.
fn head(id: u64, quick_fence: u64) -> Vec<u8> {
    let numbers = [id, 0, quick_fence].map(u64::to_be_bytes);
    [numbers.as_flattened(), b"\xFFDR\x01", &[0; 86]].concat()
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
        decode_notice(&[b"g", &bytes[..]].concat(), &Keys::new(""));
        for head in [b"\xFFDL\x01x", b"\xFFDL\x01p"] {
            value::decode(&[head, &bytes[..]].concat());
        }
        Ok(())
    };
    runner.run(&(bytes, 0..12u8), check).unwrap();
}
