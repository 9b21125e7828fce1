"""The registration of the fruit task."""

from twincell.envs.registration import Task, register_task

FRUIT_GRASP = "FruitGrasp-v0"

register_task(
    Task(
        id=FRUIT_GRASP,
        env="twincell.envs.fruit.env:FruitGraspEnv",
        steps=50,
        sim_scene="twincell.envs.fruit.live:open_scene",
        real_scene="twincell.real_robot.fruit.scene:RealFruitScene",
        table="twincell.real_robot.fruit.table:FruitTable",
        teach="twincell.real_robot.fruit.teaching:teach",
        virtual_world="twincell.real_robot.fruit.virtual:FruitWorld",
        baselines={
            "highest-point": "twincell.agents.fruit.policies:HighestPoint",
            "search": "twincell.agents.fruit.privileged:Search",
            "no-rules": "twincell.agents.fruit.policies:no_rules",
            "stride-18": "twincell.agents.fruit.policies:stride_18",
            "single-stage": "twincell.agents.fruit.policies:single_stage",
            "mse": "twincell.agents.fruit.policies:mse",
        },
        continuous="twincell.envs.fruit.continuous:FruitControl",
        expert="twincell.agents.fruit.expert:FruitExpert",
        methods={
            "default": "twincell.agents.fruit.training:DEFAULT",
            "piles": "twincell.agents.fruit.training:PILES",
            "single-stage": "twincell.agents.fruit.training:SINGLE_STAGE",
            "mse": "twincell.agents.fruit.training:MSE",
            "vgg16": "twincell.agents.fruit.training:VGG16",
            "fine-tune": "twincell.agents.fruit.training:FINE_TUNE",
            "marks-only": "twincell.agents.fruit.training:MARKS_ONLY",
        },
        tuning="twincell.agents.fruit.heads:tuning",
        load_policy="twincell.agents.fruit.policies:DetectorPolicy.load",
        trials="twincell.agents.fruit.trials:collect_trials",
        metrics="twincell.agents.fruit.metrics:metrics",
        detection="twincell.agents.fruit.detection:DETECTION",
        suites={
            "fruit": "twincell.benchmarks.fruit.suite:Fruit",
            "fruit-baseline": "twincell.benchmarks.fruit.baseline:FruitBaseline",
            "containers": "twincell.benchmarks.fruit.containers:Containers",
            "vgg16": "twincell.benchmarks.fruit.vgg:Vgg",
            "cornell": "twincell.benchmarks.fruit.cornell:Cornell",
        },
        profile="twincell.benchmarks.fruit.profile:PROFILE",
    )
)
