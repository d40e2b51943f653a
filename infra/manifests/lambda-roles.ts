import type { App } from "../../shared/define/app.ts";
import { arnOf, literal, ref, variable } from "./lambda-text.ts";

export const CLUSTER = variable("env:LATCH_EKS_CLUSTER");

const [PARTITION, REGION, ACCOUNT] = ["AWS::Partition", "AWS::Region", "AWS::AccountId"].map(variable);
const [WAKEUPS, TIMERS] = [arnOf("WakeupQueue"), arnOf("TimerQueue")];

const allow = (Action: string[], ...Resource: object[]): object => ({ Effect: "Allow", Action, Resource });
const policy = (Statement: unknown[]): object => ({ Version: "2012-10-17", Statement });

/** Lambda polls with the function's role. The function deletes each key's records, and hides a late batch for longer. */
const consume = (queue: object): object =>
  allow(["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"], queue);
const send = (...queues: object[]): object => allow(["sqs:SendMessage"], ...queues);
const findCluster = allow(["eks:DescribeCluster"], {
  "Fn::Sub": `arn:${PARTITION}:eks:${REGION}:${ACCOUNT}:cluster/${CLUSTER}`,
});

function role(trust: object, statements: unknown[], more: object = {}): object {
  return {
    Type: "AWS::IAM::Role",
    Properties: {
      AssumeRolePolicyDocument: policy([{ Effect: "Allow", ...trust }]),
      Policies: [{ PolicyName: "kubelatch", PolicyDocument: policy(statements) }],
      ...more,
    },
  };
}

function functionRole(name: string, statements: unknown[], more?: object): object {
  const trust = { Principal: { Service: "lambda.amazonaws.com" }, Action: "sts:AssumeRole" };
  const logs = allow(["logs:CreateLogStream", "logs:PutLogEvents"], arnOf(`${name}LogGroup`));
  return role(trust, [logs, ...statements], more);
}

const vpcPolicy = { "Fn::Sub": `arn:${PARTITION}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole` };
const inVpc = { ManagedPolicyArns: { "Fn::If": ["InVpc", [vpcPolicy], ref("AWS::NoValue")] } };

/** A role for each function and one for the watcher, and what ties them to the cluster. */
export function roleResources(app: App, namespace: string): object {
  const own = (app.deploy?.iam ?? []).map(({ Effect = "Allow", ...rest }) =>
    literal({ Effect, ...rest }, "deploy.iam"),
  );
  const watcher = `${app.name}-watcher`;
  // It lives in this stack because an entry stops working when its role is made anew.
  const accessEntry = (role: string): object => ({
    Type: "AWS::EKS::AccessEntry",
    Properties: {
      ClusterName: CLUSTER,
      PrincipalArn: arnOf(role),
      Type: "STANDARD",
      KubernetesGroups: [`${app.name}-function`],
    },
  });
  const podTrust = {
    Principal: { Service: "pods.eks.amazonaws.com" },
    Action: ["sts:AssumeRole", "sts:TagSession"],
    Condition: {
      StringEquals: {
        "aws:RequestTag/kubernetes-namespace": namespace,
        "aws:RequestTag/kubernetes-service-account": watcher,
      },
    },
  };
  return {
    ReconcileRole: functionRole("Reconcile", [consume(WAKEUPS), send(WAKEUPS, TIMERS), findCluster, ...own], inVpc),
    ReconcileAccess: accessEntry("ReconcileRole"),
    TimerRole: functionRole("Timer", [consume(TIMERS), send(WAKEUPS, TIMERS)]),
    HttpRole: functionRole("Http", [send(WAKEUPS), findCluster], inVpc),
    HttpAccess: accessEntry("HttpRole"),
    WatcherRole: role(podTrust, [
      allow(["sqs:SendMessage", "sqs:GetQueueAttributes"], WAKEUPS),
      allow(["sqs:GetQueueAttributes"], arnOf("WakeupDeadLetters")),
    ]),
    WatcherIdentity: {
      Type: "AWS::EKS::PodIdentityAssociation",
      Properties: {
        ClusterName: CLUSTER,
        Namespace: namespace,
        ServiceAccount: watcher,
        RoleArn: arnOf("WatcherRole"),
      },
    },
  };
}
