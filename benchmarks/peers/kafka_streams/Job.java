/** The worker's default settings, and the numbers of the kinds of record. */
final class Job {
  static final long WINDOW_MS = 10_800_000, GRACE_MS = 30_000, END_OF_TIME = 1L << 62;
  static final int PARTITIONS = 8, MAX_STEPS = 500;
  static final double EXPLORATION = 0.2, HOLDOUT = 0.1, REVENUE_WEIGHT = 5, BOOST_MARKUP = 1.2;
  static final String SALT = "disa";

  static final int IMPRESSION = 1, CLICK = 2, PURCHASE = 3, MARKER = 9;
  /** By kind. */
  static final String[] INPUTS = {null, "ads.impressions", "ads.clicks", "ads.purchases"};
}
