import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** Submits what a client that stages on HDFS would. */
public class SubmitFromHdfs {
    public static void main(String[] arguments) throws Exception {
        try (YarnClient yarn = YarnClient.createYarnClient()) {
            yarn.init(new YarnConfiguration());
            yarn.start();
            URL url = URL.newInstance("hdfs", "127.0.0.1", 8020, "/staging/job.jar");
            LocalResource jar =
                LocalResource.newInstance(url, LocalResourceType.FILE, LocalResourceVisibility.PRIVATE, 1, 1);
            ApplicationSubmissionContext application = yarn.createApplication().getApplicationSubmissionContext();
            application.setResource(Resource.newInstance(64, 1));
            application.setAMContainerSpec(
                ContainerLaunchContext.newInstance(Map.of("job.jar", jar), Map.of(), List.of("true"), null, null, null));
            yarn.submitApplication(application);
        }
    }
}
