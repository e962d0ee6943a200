import java.util.ArrayList;
import java.util.List;

/** One key's unsealed events, and the rules of joining them. */
final class KeyState {
  final List<Step> steps = new ArrayList<>();
  final List<Feedback> pending = new ArrayList<>(0);
  long wake = Job.END_OF_TIME;

  boolean holds(String impressionId) {
    for (Step step : steps) if (step.id.equals(impressionId)) return true;
    return false;
  }

  void insert(Step step) {
    int index = steps.size();
    while (index > 0 && steps.get(index - 1).isAfter(step)) index--;
    steps.add(index, step);
  }

  /** Where the feedback goes by what is known now, or null. */
  Step place(Feedback feedback) {
    Step found = feedback.impressionId != null ? named(feedback) : followed(feedback);
    return found != null && feedback.ts - found.ts <= Job.WINDOW_MS ? found : null;
  }

  private Step named(Feedback feedback) {
    for (Step step : steps) {
      if (step.id.equals(feedback.impressionId) && feedback.ts >= step.ts - Job.GRACE_MS) return step;
    }
    return null;
  }

  private Step followed(Feedback feedback) {
    Step clicked = null, shown = null;
    long latestClick = -1;
    for (Step step : steps) {
      if (step.ts <= feedback.ts) shown = step;
      if (feedback.kind != Job.PURCHASE || feedback.ts - step.ts > Job.WINDOW_MS) continue;
      for (Feedback click : step.credits) {
        if (click.kind == Job.CLICK && click.ts <= feedback.ts && click.ts >= latestClick) {
          latestClick = click.ts;
          clicked = step;
        }
      }
    }
    return clicked != null ? clicked : shown;
  }

  /** The index after the last step of the trajectory that starts at `first`. */
  int endOf(int first) {
    int end = first + 1;
    while (end < steps.size() && end - first < Job.MAX_STEPS
        && steps.get(end).ts - steps.get(end - 1).ts <= Job.WINDOW_MS) end++;
    return end;
  }

  List<Step> openTrajectory() {
    int first = 0;
    while (endOf(first) < steps.size()) first = endOf(first);
    return steps.subList(first, steps.size());
  }

  long sealsAt() {
    if (steps.isEmpty()) return Job.END_OF_TIME;
    return steps.get(endOf(0) - 1).ts + Job.WINDOW_MS + 2 * Job.GRACE_MS;
  }

  long deadline() {
    long deadline = sealsAt();
    for (Feedback feedback : pending) deadline = Math.min(deadline, feedback.deadline());
    return deadline;
  }
}
