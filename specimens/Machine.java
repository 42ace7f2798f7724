import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** Java that times its own steps, and prints "NAME NANOSECONDS" lines. */
public class Machine {
    static final Object MONITOR = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();
    static volatile Object kept;
    static volatile long sink;

    interface Step {
        void run() throws Exception;
    }

    static long mix(long sum, int rounds) {
        for (int round = 0; round < rounds; round++) sum = (sum * 31 + round) % 1000003;
        return sum;
    }

    static void größe() {
        for (long until = System.nanoTime() + 300_000_000; System.nanoTime() < until; ) sink = mix(sink, 20000);
    }

    /** It is called often enough to be compiled, and inlined into itself. */
    static int recurse(int depth, int millis) throws Exception {
        if (depth > 0) return recurse(depth - 1, millis) + 1;
        if (millis > 0) Thread.sleep(millis);
        return 0;
    }

    static void time(String name, Step step) throws Exception {
        long began = System.nanoTime();
        step.run();
        System.out.println(name + " " + (System.nanoTime() - began));
    }

    static void holdMonitor() throws Exception {
        synchronized (MONITOR) {
            Thread.sleep(10);
        }
    }

    /** Its garbage has the collector move the lock. */
    static void holdLock() throws Exception {
        LOCK.lock();
        try {
            Thread.sleep(10);
            for (int count = 0; count < 40; count++) kept = new byte[50000];
        } finally {
            LOCK.unlock();
        }
    }

    static void contend(Step step) throws Exception {
        CountDownLatch done = new CountDownLatch(3);
        Runnable repeat = () -> {
            try {
                for (int turn = 0; turn < 12; turn++) step.run();
            } catch (Exception error) {
                System.exit(1);
            }
            done.countDown();
        };
        for (int count = 0; count < 3; count++) new Thread(repeat).start();
        done.await();
    }

    static void collect() {
        List<int[]> live = new ArrayList<>();
        for (int count = 0; count < 1_000_000; count++) live.add(new int[2]);
        for (int count = 0; count < 8; count++) System.gc();
        kept = live;
    }

    /** Loads copies of one class under other names, each into the memory that the one before has left. */
    static void unload() throws Exception {
        String original = Files.readString(Path.of("Plugin100.class"), StandardCharsets.ISO_8859_1);
        for (int number = 101; number <= 130; number++) {
            byte[] copy = original.replace("Plugin100", "Plugin" + number).getBytes(StandardCharsets.ISO_8859_1);
            var constructor = new Loader().define(copy).getDeclaredConstructor();
            constructor.setAccessible(true);
            time("Plugin" + number + ".run", ((Runnable) constructor.newInstance())::run);
            constructor = null;
            System.gc();
        }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) {
            return defineClass(null, bytes, 0, bytes.length);
        }
    }

    static void workBesideATimer() {
        var timer = Executors.newScheduledThreadPool(1);
        timer.scheduleAtFixedRate(() -> kept = new Object(), 0, 10, TimeUnit.MILLISECONDS);
        for (int count = 0; count < 3; count++) größe();
        timer.shutdownNow();
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "steps" -> {
                for (int count = 0; count < 20000; count++) recurse(100, 0);
                time("größe", Machine::größe);
                // A ForkJoinPool leaves its workers such a blocker.
                LockSupport.setCurrentBlocker(MONITOR);
                time("recurse", () -> recurse(100, 200));
            }
            case "monitor" -> contend(Machine::holdMonitor);
            case "lock" -> contend(Machine::holdLock);
            case "collect" -> collect();
            case "unload" -> unload();
            case "timer" -> workBesideATimer();
            default -> {
                System.out.println("ready");
                while (System.in.read() >= 0) time("done", Machine::größe);
            }
        }
    }
}

class Plugin100 implements Runnable {
    static volatile long sink;

    public void run() {
        for (long until = System.nanoTime() + 40_000_000; System.nanoTime() < until; ) {
            for (int round = 0; round < 5000; round++) sink += round;
        }
    }
}
