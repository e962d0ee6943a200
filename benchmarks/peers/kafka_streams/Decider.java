import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;

/** Exploration, action ids and propensities. Choices are the greedy one times 256 plus the served. */
final class Decider {
  private static final long UNTREATED = -1;
  private final Model model;
  private final byte[] stamp;

  /** `stamp` is what the worker hashes into action ids for this model and mode. */
  Decider(Model model, byte[] stamp) {
    this.model = model;
    this.stamp = stamp;
  }

  void issue(Key key, Step last, Arm arm, int greedy) {
    ByteBuffer draw = Blake2b.of(Job.SALT + key.text() + last.id + last.ts, 64);
    long choices = UNTREATED;
    if (!arm.holdout()) {
      boolean explores = Blake2b.share(draw.getLong(0)) < Job.EXPLORATION;
      long served = explores ? Long.remainderUnsigned(draw.getLong(8), model.deltas.length) : greedy;
      choices = greedy << 8 | served;
    }
    byte[] named = Arrays.copyOf(draw.array(), 64 + stamp.length + (arm.holdout() ? 0 : model.cells));
    System.arraycopy(stamp, 0, named, 64, stamp.length);
    Arrays.fill(named, 64 + stamp.length, named.length, (byte) greedy);
    last.issue(Blake2b.of(named, 8).getLong(0), choices);
  }

  /** NaN unless the step reports an action of this key, and that action's δ. */
  double appliedPropensity(KeyState state, Step step) {
    String text = step.actionId;
    if (text == null || text.length() != 16 || !text.chars().allMatch(HexFormat::isHexDigit)) {
      return Double.NaN;
    }
    long id = HexFormat.fromHexDigitsToLong(text);
    for (Step earlier : state.steps) {
      for (int i = 0; i < earlier.issued.length; i += 2) {
        long choices = earlier.issued[i + 1];
        if (earlier.issued[i] == id && delta(choices) == step.delta) return propensity(choices);
      }
    }
    return Double.NaN;
  }

  int served(long choices) {
    return choices == UNTREATED ? model.neutral : (int) choices & 255;
  }

  double delta(long choices) {
    return model.deltas[served(choices)];
  }

  double propensity(long choices) {
    if (choices == UNTREATED) return 1;
    double greedy = choices >> 8 == served(choices) ? 1 - Job.EXPLORATION : 0;
    return Job.EXPLORATION / model.deltas.length + greedy;
  }
}
