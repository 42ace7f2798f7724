//! Prints the nanoseconds that a phase takes, over as many as its argument says.

fn main() -> anyhow::Result<()> {
    let count: u32 = std::env::args().nth(1).unwrap_or_default().parse()?;
    let start = std::time::Instant::now();
    for number in 0..count {
        let _phase = dwell_marks::phase("request");
        std::hint::black_box(number);
    }
    println!("{}", start.elapsed().as_secs_f64() * 1e9 / f64::from(count));
    Ok(())
}
