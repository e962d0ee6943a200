import com.fasterxml.jackson.core.SerializableString;
import com.fasterxml.jackson.core.io.SerializedString;
import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The worker's model file, of the `funnel` recipe with three states: its filter and its plans. */
final class Model {
  static final int STATES = 3;

  final double[] deltas;
  final long[] gapEdgesMs;
  final int version, neutral;
  /** How many choices an action holds: the single δ, and the plan's. */
  final int cells;
  /** By choice, and worded once, as in the worker. */
  final SerializableString[] plans;

  private final double[] initial;
  private final double[][] transition, scenario, gap, response;
  private final Map<String, Integer> scenarios = new HashMap<>();
  private final Policy policy;

  Model(File file) throws IOException {
    JsonNode model = Event.JSON.readTree(file);
    initial = read(model, "/estimator/initial", double[].class);
    transition = read(model, "/estimator/transition/1", double[][].class);
    scenario = read(model, "/estimator/emission/scenario", double[][].class);
    gap = read(model, "/estimator/emission/gap", double[][].class);
    response = read(model, "/estimator/emission/response", double[][].class);
    gapEdgesMs = read(model, "/gap_edges_ms", long[].class);
    deltas = read(model, "/policy/deltas", double[].class);
    version = model.get("version").asInt();
    neutral = Arrays.binarySearch(deltas, 1);
    policy = new Policy(model.get("policy"));
    for (JsonNode name : model.get("scenarios")) scenarios.put(name.asText(), scenarios.size());
    cells = 1 + (scenarios.size() + 1) * (gapEdgesMs.length + 1);
    plans = new SerializableString[deltas.length];
    for (int choice = 0; choice < deltas.length; choice++) {
      Map<String, double[]> plan = new LinkedHashMap<>();
      double[] row = new double[gapEdgesMs.length + 1];
      Arrays.fill(row, deltas[choice]);
      for (JsonNode name : model.get("scenarios")) plan.put(name.asText(), row);
      plan.put("*", row);
      plans[choice] = new SerializedString(Event.JSON.writeValueAsString(plan));
    }
  }

  static <T> T read(JsonNode node, String path, Class<T> type) throws IOException {
    return Event.JSON.treeToValue(node.at(path), type);
  }

  /** The belief after the last step. Adds each step's belief before its response, if asked. */
  double[] filter(List<Step> steps, List<double[]> beforeResponse) {
    double[] belief = initial.clone();
    Step before = null;
    for (Step step : steps) {
      if (before != null) {
        belief = predict(belief);
        int column = 0;
        while (column < gapEdgesMs.length && gapEdgesMs[column] <= step.ts - before.ts) column++;
        condition(belief, gap, column);
      }
      Integer code = scenarios.get(step.scenario);
      if (code != null) condition(belief, scenario, code);
      if (beforeResponse != null) beforeResponse.add(belief.clone());
      condition(belief, response, step.response());
      before = step;
    }
    return belief;
  }

  int greedy(double[] belief, Step last) {
    return policy.best(predict(belief), last.bid, last.price);
  }

  private double[] predict(double[] belief) {
    double[] next = new double[STATES];
    for (int from = 0; from < STATES; from++) {
      for (int to = 0; to < STATES; to++) next[to] += belief[from] * transition[from][to];
    }
    return next;
  }

  private static void condition(double[] belief, double[][] emission, int symbol) {
    double total = 0;
    for (int state = 0; state < STATES; state++) total += belief[state] *= emission[state][symbol];
    for (int state = 0; state < STATES; state++) belief[state] /= total;
  }
}
