"""The registration of the connector task."""

from twincell.envs.registration import Task, register_task

CONNECTOR_SEARCH = "ConnectorSearch-v0"

register_task(
    Task(
        id=CONNECTOR_SEARCH,
        env="twincell.envs.connector.env:ConnectorSearchEnv",
        steps=50,
        vector_env="twincell.envs.connector.batch:make_batch",
        sim_scene="twincell.envs.connector.simulation:open_scene",
        real_scene="twincell.real_robot.connector.scene:RealConnectorScene",
        table="twincell.real_robot.connector.table:ConnectorTable",
        teach="twincell.real_robot.connector.teaching:teach",
        virtual_world="twincell.real_robot.connector.virtual:ConnectorWorld",
        baselines={"spiral": "twincell.agents.connector.spiral:Spiral"},
        continuous="twincell.envs.connector.continuous:ConnectorControl",
        expert="twincell.agents.connector.expert:ConnectorExpert",
        methods={
            "default": "twincell.agents.connector.training:DEFAULT",
            "from-scratch": "twincell.agents.connector.training:FROM_SCRATCH",
            "wide": "twincell.agents.connector.wide.training:WIDE",
            "general": "twincell.agents.connector.training:GENERAL",
            "fine-tune": "twincell.agents.connector.training:FINE_TUNE",
            "afe": "twincell.agents.connector.training:AFE",
            "end-to-end": "twincell.agents.connector.training:END_TO_END",
        },
        tuning="twincell.agents.connector.heads:tuning",
        load_policy="twincell.agents.connector.loading:load",
        mismatches="twincell.agents.connector.compatibility:mismatches",
        image_vae="twincell.encoders.connector.shipped:image_vae",
        suites={
            "quick": "twincell.benchmarks.connector.quick:Quick",
            "connector": "twincell.benchmarks.connector.suite:Connector",
            "any-connector": "twincell.benchmarks.connector.shapes:AnyConnector",
            "cad": "twincell.benchmarks.connector.cad:CadPairs",
            "wide": "twincell.benchmarks.connector.wide:Wide",
            "connector-cell": "twincell.benchmarks.connector.cell:ConnectorCell",
            "transfer": "twincell.benchmarks.connector.transfer.suite:Transfer",
            "adaptation": "twincell.benchmarks.connector.transfer.suite:Adaptation",
        },
        profile="twincell.benchmarks.connector.profile:PROFILE",
    )
)
