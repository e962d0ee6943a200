import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.StreamPartitioner;
import org.apache.kafka.streams.state.Stores;

/**
 * The worker's job on the three feedback topics, in Kafka Streams.
 *
 * <p>The arguments are the broker, the model file, the stamp of action ids and a folder for state.
 * Each line of input is "backlog" or "steady", a prefix and a commit interval, and starts a new
 * application on the topics with that prefix. A backlog is worked off, and the answer is the CPU
 * nanoseconds of this process when that began and ended. A steady pass answers once it is running,
 * and again after the next line stops it.
 */
public final class Peer {
  public static void main(String[] arguments) throws Exception {
    Model model = new Model(new File(arguments[1]));
    Decider decider = new Decider(model, arguments[2].getBytes(UTF_8));
    BufferedReader prefixes = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = prefixes.readLine()) != null; ) {
      boolean steady = line.startsWith("steady");
      String prefix = line.split(" ")[1];
      int commitMs = Integer.parseInt(line.split(" ")[2]);
      Map<TopicPartition, Long> ends = endOffsets(arguments[0], prefix);
      if (steady) ends.replaceAll((partition, end) -> Long.MAX_VALUE);
      CountDownLatch drained = new CountDownLatch(Job.PARTITIONS);
      Topology topology = topology(prefix, ends, model, decider, drained);
      Properties settings = settings(arguments[0], prefix, arguments[3]);
      settings.put("commit.interval.ms", commitMs);
      KafkaStreams streams = new KafkaStreams(topology, settings);
      AtomicLong running = new AtomicLong();
      streams.setStateListener((state, before) -> {
        if (state == KafkaStreams.State.RUNNING) running.compareAndSet(0, cpuNs());
      });
      streams.setUncaughtExceptionHandler(error -> {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
        return null;
      });
      streams.start();
      if (steady) {
        while (running.get() == 0) Thread.sleep(50);
        System.out.println("running");
        prefixes.readLine();
      } else {
        drained.await();
        Thread.sleep(commitMs + 200); // the last commit counts, and closing does not
      }
      long done = cpuNs();
      streams.close();
      System.out.println(running.get() + " " + done);
    }
  }

  private static Properties settings(String broker, String prefix, String folder) {
    Properties settings = new Properties();
    settings.put("application.id", prefix + "peer");
    settings.put("bootstrap.servers", broker);
    settings.put("state.dir", folder);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("statestore.cache.max.bytes", 32 << 20);
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("producer.compression.type", "snappy");
    settings.put("producer.transaction.timeout.ms", 60_000);
    settings.put("enable.metrics.push", false);
    return settings;
  }

  private static Topology topology(
      String prefix, Map<TopicPartition, Long> ends, Model model, Decider decider, CountDownLatch drained) {
    Set<Integer> all = IntStream.range(0, Job.PARTITIONS).boxed().collect(Collectors.toSet());
    StreamPartitioner<byte[], byte[]> byUser = (topic, user, value, count) ->
        Optional.of(value[0] == Job.MARKER ? all : Set.of(Math.floorMod(Utils.murmur2(user), count)));
    Topology topology = new Topology()
        .addSource("inputs", prefix + Job.INPUTS[1], prefix + Job.INPUTS[2], prefix + Job.INPUTS[3])
        .addProcessor("ingest", () -> new Ingest(prefix, ends), "inputs")
        .addSink("to-events", prefix + "disa.events", byUser, "ingest")
        .addSink("refused", prefix + "disa.dead-letters", "ingest")
        .addSource("events", prefix + "disa.events")
        .addProcessor("beliefs", () -> new Beliefs(model, decider, drained::countDown), "events")
        .addSink("late", prefix + "disa.dead-letters", "beliefs");
    for (String output : List.of("actions", "rewards", "trajectories")) {
      topology.addSink(output, prefix + "disa." + output, "beliefs");
    }
    for (String name : List.of("keys", "timers", "receipts")) {
      var store = Stores.keyValueStoreBuilder(
          Stores.persistentKeyValueStore(name), Serdes.Bytes(), Serdes.ByteArray());
      topology.addStateStore(name.equals("keys") ? store.withCachingEnabled() : store, "beliefs");
    }
    var held = Stores.keyValueStoreBuilder(Stores.lruMap("held", 1), Serdes.Bytes(), Serdes.ByteArray());
    return topology.addStateStore(held.withCachingEnabled().withLoggingDisabled(), "beliefs");
  }

  private static Map<TopicPartition, Long> endOffsets(String broker, String prefix) throws Exception {
    Map<TopicPartition, OffsetSpec> asked = new HashMap<>();
    for (int kind = Job.IMPRESSION; kind <= Job.PURCHASE; kind++) {
      for (int partition = 0; partition < Job.PARTITIONS; partition++) {
        asked.put(new TopicPartition(prefix + Job.INPUTS[kind], partition), OffsetSpec.latest());
      }
    }
    Map<TopicPartition, Long> ends = new HashMap<>();
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", broker))) {
      admin.listOffsets(asked).all().get().forEach((partition, at) -> ends.put(partition, at.offset()));
    }
    return ends;
  }

  private static long cpuNs() {
    return ((OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
  }
}
