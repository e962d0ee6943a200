import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** The second hop: join, reward, decide, seal. */
final class Beliefs extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  private static final int MAX_DUE = 5_000;
  private static final byte[] NOTHING = {};
  private static final Comparator<Feedback> IN_ORDER =
      Comparator.<Feedback>comparingLong(f -> f.ts).thenComparingInt(f -> f.kind);

  private final Model model;
  private final Decider decider;
  private final Runnable drained;
  private final Rows rows = new Rows();
  private final long[] progress = new long[Job.PARTITIONS];
  private KeyValueStore<Bytes, byte[]> keys, timers, receipts;
  private Outputs outputs;
  private HeldActions actions;
  private long watermark = -Job.END_OF_TIME, earliestTimer;
  private boolean done;

  Beliefs(Model model, Decider decider, Runnable drained) {
    this.model = model;
    this.decider = decider;
    this.drained = drained;
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    super.init(context);
    keys = context.getStateStore("keys");
    timers = context.getStateStore("timers");
    outputs = new Outputs(context, model, decider);
    receipts = context.getStateStore("receipts");
    actions = new HeldActions(context, outputs);
    context.schedule(Duration.ofMillis(100), PunctuationType.WALL_CLOCK_TIME, now -> wakeDue());
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    byte[] value = record.value();
    if (value[0] == Job.MARKER) {
      progress[value[1]] = ByteBuffer.wrap(value).getLong(2);
      long least = Arrays.stream(progress).min().getAsLong();
      watermark = least == Job.END_OF_TIME ? least : Math.max(watermark, least - Job.GRACE_MS);
      return;
    }
    try {
      Event event = Event.READER.readValue(value, 1, value.length - 1);
      if (event.ts < watermark - Job.WINDOW_MS) context().forward(record, "late");
      else join(value[0], event);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private void join(int kind, Event event) throws IOException {
    Key key = Key.of(event.user_id, event.category_id);
    KeyState state = Rows.decode(keys.get(Bytes.wrap(key.bytes())));
    if (kind == Job.IMPRESSION ? state.holds(event.id) : wasCounted(kind, event)) return;
    boolean changed = true;
    if (kind == Job.IMPRESSION) {
      Step step = Step.of(event);
      step.propensity = decider.appliedPropensity(state, step);
      state.insert(step);
    } else {
      Feedback feedback = Feedback.of(kind, event);
      state.pending.add(feedback);
      changed = state.place(feedback) != null;
    }
    settle(key, state);
    if (changed) decide(key, state);
    save(key, state);
  }

  /** As in the worker, they expire at the end of time. No pass is long enough for any to go before. */
  private void forgetReceipts() {
    try (var all = receipts.all()) {
      all.forEachRemaining(receipt -> receipts.put(receipt.key, null));
    }
  }

  /** Money is remembered after its key is sealed. */
  private boolean wasCounted(int kind, Event event) throws IOException {
    Bytes name = Bytes.wrap(Blake2b.of(event.user_id + " " + kind + " " + event.id, 16).array());
    return receipts.putIfAbsent(name, ByteBuffer.allocate(8).putLong(event.ts).array()) != null;
  }

  private void settle(Key key, KeyState state) throws IOException {
    state.pending.sort(IN_ORDER);
    for (Iterator<Feedback> pending = state.pending.iterator(); pending.hasNext(); ) {
      Feedback feedback = pending.next();
      Step step = state.place(feedback);
      boolean certain = feedback.impressionId != null && step != null;
      if (feedback.deadline() >= watermark && !certain) continue;
      pending.remove();
      if (Double.isNaN(feedback.amount)) {
        feedback.amount = step == null ? 0 : feedback.kind == Job.CLICK ? step.bid : step.price;
      }
      feedback.impressionId = null;
      if (step != null) step.credits.add(feedback);
      outputs.reward(key, feedback, step);
    }
  }

  private void decide(Key key, KeyState state) throws IOException {
    List<Step> provisional = new ArrayList<>(0);
    for (Feedback feedback : state.pending) {
      Step step = state.place(feedback);
      if (step != null) {
        step.credits.add(feedback);
        provisional.add(step);
      }
    }
    double[] belief = model.filter(state.openTrajectory(), null);
    for (Step step : provisional) step.credits.remove(step.credits.size() - 1);
    Step last = state.steps.get(state.steps.size() - 1);
    Arm arm = Arm.of(key.user());
    decider.issue(key, last, arm, model.greedy(belief, last));
    actions.put(key, last, belief);
  }

  private void wakeDue() {
    if (earliestTimer >= watermark) {
      if (watermark == Job.END_OF_TIME && !done) {
        forgetReceipts();
        drained.run();
      }
      done = watermark == Job.END_OF_TIME;
      return;
    }
    List<Bytes> due = new ArrayList<>();
    try (var range = timers.range(timer(earliestTimer, NOTHING), timer(watermark, NOTHING))) {
      while (range.hasNext() && due.size() < MAX_DUE) due.add(range.next().key);
    }
    earliestTimer = due.size() < MAX_DUE ? watermark : deadlineOf(due.get(MAX_DUE - 1));
    try {
      for (Bytes timer : due) wake(timer);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private void wake(Bytes timer) throws IOException {
    timers.put(timer, null);
    byte[] stored = Arrays.copyOfRange(timer.get(), 8, timer.get().length);
    KeyState state = Rows.decode(keys.get(Bytes.wrap(stored)));
    if (state.wake != deadlineOf(timer)) return;
    Key key = Key.of(stored);
    state.wake = Job.END_OF_TIME;
    settle(key, state);
    while (state.sealsAt() < watermark) {
      List<Step> steps = state.steps.subList(0, state.endOf(0));
      outputs.trajectory(key, steps, steps.size() == Job.MAX_STEPS && state.steps.size() > Job.MAX_STEPS);
      steps.clear();
    }
    save(key, state);
  }

  /** As in the worker, a timer is never cancelled. */
  private void save(Key key, KeyState state) {
    long deadline = state.deadline();
    if (deadline < state.wake) {
      state.wake = deadline;
      earliestTimer = Math.min(earliestTimer, deadline);
      timers.put(timer(deadline, key.bytes()), NOTHING);
    }
    keys.put(Bytes.wrap(key.bytes()), rows.encode(state));
  }

  private static Bytes timer(long deadline, byte[] key) {
    return Bytes.wrap(ByteBuffer.allocate(8 + key.length).putLong(deadline).put(key).array());
  }

  private static long deadlineOf(Bytes timer) {
    return ByteBuffer.wrap(timer.get()).getLong();
  }
}
