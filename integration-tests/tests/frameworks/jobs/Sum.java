import java.io.File;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Sums 1 to 100 in a task manager, which first waits for a file. */
public class Sum {
    public static void main(String[] arguments) throws Exception {
        File gates = new File(arguments[0]);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
        flink.setRuntimeMode(RuntimeExecutionMode.STREAMING);
        flink.fromSequence(1, 100).map(number -> held(gates, number)).keyBy(number -> 0).reduce(Long::sum).print("sum");
        flink.execute("sum");
    }

    private static Long held(File gates, Long number) throws Exception {
        new File(gates, System.getenv("CONTAINER_ID")).createNewFile();
        while (!new File(gates, "go").exists()) {
            Thread.sleep(50);
        }
        return number;
    }
}
