import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;

/** The model's Q network, as disa/policy/spova.py serves it. */
final class Policy {
  /** [layer][input][output], so that the JIT vectorises the inner loop. */
  private final float[][][] weights;
  private final float[][] biases;
  private final double offset, ratioUnit, ratioMax;
  private final int power, actions;

  Policy(JsonNode policy) throws IOException {
    weights = Model.read(policy, "/weights", float[][][].class);
    biases = Model.read(policy, "/biases", float[][].class);
    for (int layer = 0; layer < weights.length; layer++) weights[layer] = transposed(weights[layer]);
    offset = policy.get("offset").asDouble();
    ratioUnit = policy.get("ratio_unit").asDouble();
    ratioMax = policy.get("ratio_max").asDouble();
    power = policy.get("power").asInt();
    actions = policy.get("deltas").size();
  }

  int best(double[] belief, double bid, double price) {
    double ratio = Math.min(bid / (price == 0 ? 1 : price), ratioMax);
    float[] vectors = forward(new float[] {
        (float) belief[0], (float) belief[1], (float) belief[2],
        (float) Math.log1p(ratio / ratioUnit), price == 0 ? 1 : 0});
    int best = 0, width = vectors.length / actions;
    double highest = -1;
    for (int action = 0; action < actions; action++) {
      double norm = 0;
      for (int at = action * width; at < (action + 1) * width; at += Model.STATES) {
        double product = offset, raised = 1;
        for (int state = 0; state < Model.STATES; state++) product += vectors[at + state] * belief[state];
        for (int times = 0; times < power; times++) raised *= Math.max(1e-6, product);
        norm += raised;
      }
      if (norm > highest) {
        highest = norm;
        best = action;
      }
    }
    return best;
  }

  private float[] forward(float[] inputs) {
    for (int layer = 0; layer < weights.length; layer++) {
      float[] outputs = biases[layer].clone();
      for (int i = 0; i < inputs.length; i++) {
        float input = inputs[i];
        if (layer > 0 && input <= 0) continue; // the ReLU
        float[] row = weights[layer][i];
        for (int o = 0; o < outputs.length; o++) outputs[o] += input * row[o];
      }
      inputs = outputs;
    }
    return inputs;
  }

  private static float[][] transposed(float[][] matrix) {
    float[][] result = new float[matrix[0].length][matrix.length];
    for (int row = 0; row < matrix.length; row++) {
      for (int column = 0; column < result.length; column++) result[column][row] = matrix[row][column];
    }
    return result;
  }
}
