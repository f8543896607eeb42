import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;
import org.apache.flink.util.Collector;

/** The job of bench_test.go, on Flink's heap backend, without checkpoints. It writes what it measured to a file. */
public class Bench {
    static final JsonFactory JSON = new JsonFactory();

    // A local job runs in this process, and one thread writes these.
    static long warmUp, measured, seen, bytes, timers, cpuBefore, cpuAfter;

    static long cpu() {
        return ((OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }

    static Tuple2<String, Long> parse(byte[] payload) throws Exception {
        Tuple2<String, Long> usage = Tuple2.of(null, 0L);
        try (JsonParser in = JSON.createParser(payload)) {
            in.nextToken();
            for (String field; (field = in.nextFieldName()) != null; ) {
                in.nextToken();
                switch (field) {
                    case "device_id" -> usage.f0 = in.getText();
                    case "up_bytes", "down_bytes" -> usage.f1 += in.getLongValue();
                    default -> in.skipChildren();
                }
            }
        }
        return usage;
    }

    record Payloads(String path) implements SourceFunction<Tuple2<String, Long>> {
        @Override
        public void run(SourceContext<Tuple2<String, Long>> out) throws Exception {
            byte[][] payloads = Files.readAllLines(Path.of(path)).stream().map(String::getBytes).toArray(byte[][]::new);
            for (long n = 0, count = warmUp + measured; n < count; n++) {
                out.collect(parse(payloads[(int) (n % payloads.length)]));
            }
        }

        @Override
        public void cancel() {}
    }

    static class Sum extends KeyedProcessFunction<String, Tuple2<String, Long>, Long> {
        transient ValueState<Long> sum;

        @Override
        public void open(OpenContext unused) {
            sum = getRuntimeContext().getState(new ValueStateDescriptor<>("sum", Types.LONG));
        }

        @Override
        public void processElement(Tuple2<String, Long> usage, Context c, Collector<Long> out) throws Exception {
            Long sofar = sum.value();
            if (sofar == null) {
                long now = c.timerService().currentProcessingTime();
                c.timerService().registerProcessingTimeTimer(now - now % 1000 + 1000);
                sofar = 0L;
            }
            sum.update(sofar + usage.f1);
            bytes += usage.f1;
            if (++seen == warmUp) {
                cpuBefore = cpu();
            } else if (seen == warmUp + measured) {
                cpuAfter = cpu();
            }
        }

        @Override
        public void onTimer(long at, OnTimerContext c, Collector<Long> out) throws Exception {
            out.collect(sum.value());
            sum.clear();
            timers++;
        }
    }

    public static void main(String[] args) throws Exception {
        warmUp = Long.parseLong(args[2]);
        measured = Long.parseLong(args[3]);
        Configuration config = Configuration.fromMap(Map.of(
                "state.backend.type", "hashmap", "pipeline.object-reuse", "true",
                "rest.bind-address", "127.0.0.1", "jobmanager.bind-host", "127.0.0.1", "taskmanager.bind-host", "127.0.0.1",
                "jobmanager.rpc.address", "127.0.0.1", "taskmanager.host", "127.0.0.1"));
        StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(1, config);
        env.addSource(new Payloads(args[0]), Types.TUPLE(Types.STRING, Types.LONG))
                .keyBy(usage -> usage.f0, Types.STRING)
                .process(new Sum())
                .sinkTo(new DiscardingSink<>());
        env.execute();
        Files.writeString(Path.of(args[1]), (cpuAfter - cpuBefore) + " " + bytes + " " + timers);
    }
}
