import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.runtime.state.AbstractKeyedStateBackend;
import org.apache.flink.runtime.state.KeyedStateBackendParametersImpl;
import org.apache.flink.runtime.state.StateBackendFactory;
import org.apache.flink.runtime.state.hashmap.HashMapStateBackend;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.util.Collector;

/** The job of job_test.go, on Flink. It reads steps from one file, and writes its output to another. */
public class Oracle {
    static final long MINUTE = 60_000, TTL = 100_000;

    /** The clock of TTL. Each step sets it, since the system clock would differ from run to run. */
    static volatile long now;

    public static class Backend extends HashMapStateBackend implements StateBackendFactory<Backend> {
        @Override
        public Backend createFromConfig(ReadableConfig config, ClassLoader loader) {
            return this;
        }

        @Override
        public HashMapStateBackend configure(ReadableConfig config, ClassLoader loader) {
            return this;
        }

        @Override
        public <K> AbstractKeyedStateBackend<K> createKeyedStateBackend(KeyedStateBackendParameters<K> given) throws java.io.IOException {
            return super.createKeyedStateBackend(new KeyedStateBackendParametersImpl<>(given).setTtlTimeProvider(() -> now));
        }
    }

    /** A step is "key now verb number". */
    static class Steps implements SourceFunction<String> {
        final String path;

        Steps(String path) {
            this.path = path;
        }

        @Override
        public void run(SourceContext<String> out) throws Exception {
            for (String line : Files.readAllLines(Path.of(path))) {
                String[] step = line.split(" ");
                if (step[2].equals("watermark")) {
                    out.emitWatermark(new Watermark(Long.parseLong(step[3])));
                } else {
                    out.collect(line);
                }
            }
        }

        @Override
        public void cancel() {}
    }

    static class Job extends KeyedProcessFunction<String, String, String> {
        transient MapState<Long, Long> minutes, map;
        transient ValueState<Long> value, refreshed;
        transient ListState<Long> list;
        transient ReducingState<Long> sum;

        static <D extends StateDescriptor<?, ?>> D expiring(D state, StateTtlConfig.UpdateType refresh) {
            state.enableTimeToLive(StateTtlConfig.newBuilder(Duration.ofMillis(TTL)).setUpdateType(refresh).build());
            return state;
        }

        @Override
        public void open(OpenContext unused) {
            var states = getRuntimeContext();
            var onWrite = StateTtlConfig.UpdateType.OnCreateAndWrite;
            minutes = states.getMapState(new MapStateDescriptor<>("minutes", Types.LONG, Types.LONG));
            map = states.getMapState(expiring(new MapStateDescriptor<>("map", Types.LONG, Types.LONG), onWrite));
            value = states.getState(expiring(new ValueStateDescriptor<>("value", Types.LONG), onWrite));
            refreshed = states.getState(expiring(new ValueStateDescriptor<>("refreshed", Types.LONG), StateTtlConfig.UpdateType.OnReadAndWrite));
            list = states.getListState(expiring(new ListStateDescriptor<>("list", Types.LONG), onWrite));
            sum = states.getReducingState(expiring(new ReducingStateDescriptor<>("sum", Long::sum, Types.LONG), onWrite));
        }

        @Override
        public void processElement(String line, Context c, Collector<String> out) throws Exception {
            String[] step = line.split(" ");
            now = Long.parseLong(step[1]);
            long n = Long.parseLong(step[3]);
            switch (step[2]) {
                case "usage" -> {
                    long end = now - now % MINUTE + MINUTE;
                    minutes.put(end, n + (minutes.contains(end) ? minutes.get(end) : 0));
                    c.timerService().registerEventTimeTimer(end);
                }
                case "timer" -> c.timerService().registerEventTimeTimer(n);
                case "untimer" -> c.timerService().deleteEventTimeTimer(n);
                case "value" -> value.update(n);
                case "refreshed" -> refreshed.update(n);
                case "list" -> list.add(n);
                case "map" -> map.put(n % 4, n);
                case "sum" -> sum.add(n);
                case "read" -> out.collect("read " + now + " " + step[0] + " " + read());
                default -> throw new IllegalArgumentException(line);
            }
        }

        String read() throws Exception {
            List<Long> elements = new ArrayList<>();
            list.get().forEach(elements::add);
            Map<Long, Long> entries = new TreeMap<>();
            map.entries().forEach(e -> entries.put(e.getKey(), e.getValue()));
            return value.value() + " " + refreshed.value() + " " + sum.get() + " " + elements + " " + entries;
        }

        @Override
        public void onTimer(long at, OnTimerContext c, Collector<String> out) throws Exception {
            out.collect("timer " + at + " " + c.getCurrentKey() + " " + minutes.get(at));
            minutes.remove(at);
            if (at % 7_000 == 0) {
                c.timerService().registerEventTimeTimer(at + 1_000);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        Configuration config = Configuration.fromMap(Map.of(
                "state.backend.type", Backend.class.getName(),
                "rest.bind-address", "127.0.0.1", "jobmanager.bind-host", "127.0.0.1", "taskmanager.bind-host", "127.0.0.1",
                "jobmanager.rpc.address", "127.0.0.1", "taskmanager.host", "127.0.0.1"));
        List<String> output = new ArrayList<>();
        StreamExecutionEnvironment.createLocalEnvironment(1, config)
                .addSource(new Steps(args[0]))
                .keyBy(line -> line.split(" ")[0], Types.STRING)
                .process(new Job())
                .executeAndCollect()
                .forEachRemaining(output::add);
        Files.write(Path.of(args[1]), output);
    }
}
