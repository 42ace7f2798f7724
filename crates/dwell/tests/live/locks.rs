//! Convoys: the lock is named, and its holder's guilty function is blamed.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::lab::{Lab, User, assert_within, number, rows};

/// Returns the lock's row.
pub(crate) fn assert_blames(lab: &Lab, user: User, lock: &str, guilty: &str) -> Value {
    println!("{}", lab.stdout(&["report", "locks"]));
    let (locks, held) = (lab.report(&["locks"]), lab.folded("held"));
    assert!(
        rows(&locks)[0]["lock"].as_str().unwrap().ends_with(lock),
        "{user:?} {}",
        rows(&locks)[0]["lock"]
    );
    assert_eq!(rows(&locks).iter().map(|row| number(&row["wait_ns"])).sum::<f64>(), held.total());
    let blamed = held.sum(|frames| frames.iter().any(|frame| frame.ends_with(guilty)));
    // On a busy machine a woken waiter may long lack a CPU, which is rightly not the holder's fault.
    let handing_over = rows(&locks)[0]["held_in"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["state"] == "runnable");
    let handing_over: f64 = handing_over
        .filter(|row| !row["stack"].to_string().contains(guilty))
        .map(|row| number(&row["time_ns"]))
        .sum();
    assert!(
        blamed >= 0.8 * (held.total() - handing_over) && blamed > 0.4 * held.total(),
        "{user:?} {lock}: {blamed} of {}",
        held.total()
    );
    rows(&locks)[0].clone()
}

#[test]
fn a_pthread_mutex_whose_holder_computes_or_sleeps() {
    let lab = Lab::new();
    for flags in [&["-pie"][..], &["-static"]] {
        lab.compile("convoy.c", "convoy", flags);
        for user in lab.users() {
            for (mode, state) in [("computes", "running"), ("sleeps", "asleep")] {
                let truth = lab.record(user, &["./convoy", mode]);
                let lock = assert_blames(&lab, user, "table_lock", "guilty");
                assert_within(10.0, number(&lock["wait_ns"]), truth["waited"], (user, mode));
                assert!(
                    lock["held_in"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .take(3)
                        .any(|row| row["function"] == "guilty" && row["state"] == state)
                );
                assert_eq!(lock["waiters"][0]["function"], "take");
                assert!(!lab.report(&["locks"]).to_string().contains("no_work"));
            }
        }
    }
}

#[test]
fn a_pthread_rwlock_is_one_lock_for_readers_and_writers() {
    let lab = Lab::new();
    lab.compile("convoy.c", "convoy", &[]);
    for user in lab.users() {
        let truth = lab.record(user, &["./convoy", "rwlock"]);
        assert_within(
            10.0,
            number(&assert_blames(&lab, user, "table_rwlock", "guilty")["wait_ns"]),
            truth["waited"],
            user,
        );
    }
}

#[test]
fn the_standard_locks_of_cpp_and_rust() {
    let lab = Lab::new();
    lab.compile("convoy.cpp", "cpp", &[]);
    lab.compile("convoy.rs", "rust", &[]);
    lab.compile("convoy.rs", "rust-v0", &["-Csymbol-mangling-version=v0", "-Cstrip=debuginfo"]);
    for user in lab.users() {
        lab.record(user, &["./cpp"]);
        assert_blames(&lab, user, "shop::ledger_lock", "guilty");
        for (command, lock) in [
            (["./rust", "mutex"], "convoy::TABLE"),
            (["./rust", "rwlock"], "convoy::INDEX"),
            (["./rust-v0", "mutex"], "convoy::TABLE"),
        ] {
            lab.record(user, &command);
            assert_blames_without_owner(&lab, user, lock);
        }
    }
}

/// Without root the holder of such a lock is a guess, which need only be labelled as one.
fn assert_blames_without_owner(lab: &Lab, user: User, lock: &str) {
    if user == User::Root {
        assert_blames(lab, user, lock, "guilty");
    } else {
        let locks = lab.report(&["locks"]);
        println!("{}", lab.stdout(&["report", "locks"]));
        assert!(
            rows(&locks)[0]["lock"].as_str().unwrap().ends_with(lock)
                && number(&rows(&locks)[0]["inferred_ns"]) > 0.0
        );
    }
}

#[test]
fn a_parking_lot_mutex() {
    let lab = Lab::new();
    lab.install(&std::env::current_exe().unwrap(), "tests");
    for user in lab.users() {
        lab.record(user, &["./tests", "--ignored", "--exact", "locks::parking_lot_specimen"]);
        assert_blames_without_owner(&lab, user, "PARKED_FOR");
    }
}

#[test]
#[ignore = "a specimen that `a_parking_lot_mutex` records; it lives here to get its dependency"]
fn parking_lot_specimen() {
    static PARKED_FOR: parking_lot::Mutex<u32> = parking_lot::Mutex::new(0);

    #[inline(never)]
    fn guilty(turns: &mut u32) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(3) {}
        *turns += 1;
    }

    let work = || (0..50).for_each(|_| guilty(&mut PARKED_FOR.lock()));
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(*PARKED_FOR.lock(), 150);
}

#[test]
fn the_address_space_lock() {
    let lab = Lab::new();
    if lab.can_record_as(User::Root) {
        lab.compile("address_space.c", "address_space", &[]);
        lab.record(User::Root, &["./address_space"]);
        assert_blames(&lab, User::Root, "address-space lock", "guilty");
    }
}
