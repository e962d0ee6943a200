import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;

/** An impression, click or purchase, as the ad system writes it. */
@JsonIgnoreProperties(ignoreUnknown = true)
public final class Event {
  static final ObjectMapper JSON = new ObjectMapper(JsonFactory.builder()
      .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
      .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
      .build());
  static final ObjectReader READER = JSON.readerFor(Event.class);

  public String id, user_id, category_id, scenario = "default";
  public String request_id, impression_id, item_id, action_id;
  public long ts;
  public Double bid, price, pctr, pcvr, delta, cost;

  void check(long nowMs) throws IOException {
    for (String name : new String[] {id, user_id, category_id}) {
      if (name == null || name.isEmpty() || name.length() > 256) throw new IOException("an id");
    }
    for (Double money : new Double[] {bid, price, cost, delta}) {
      if (money != null && !(money >= 0 && money <= 1e18)) throw new IOException("money");
    }
    if (ts <= 0 || ts > nowMs + 300_000) throw new IOException("ts");
  }
}
